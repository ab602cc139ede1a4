//! What the door watches, and which part answers each question.

use std::sync::Arc;

use berth_actors::Desired;
use berth_actors::model::{KnownProblem, ObjectRef, Seen};
use futures::future::BoxFuture;

use super::api::{APP_NODES, APP_SERVICES, CLOUD_LISTENERS, INGRESSES};
use super::flags::Args;
use super::tables::TABLES;
use super::{claim, crds, pool, status};
use crate::cluster::permissions::allow;
use crate::cluster::watch::Watch;
use crate::cluster::{ApiError, Change, Cluster, POOLS};
use crate::doors::{FrontDoor, Needs};
use crate::reconcile::door::Door;
use crate::reconcile::objects::{Cache, Reactor, Reader};
use crate::reconcile::status::{Env, Queue, Task, Writer};

pub struct ClbIngresses {
    args: Args,
    find_clb: pool::FindClb,
}

pub fn needs() -> Needs {
    const FOLLOW: &[&str] = &["list", "watch"];
    let permissions = vec![
        // The status is no subresource.
        allow(&INGRESSES, &["list", "watch", "patch"]),
        allow(&APP_SERVICES, FOLLOW),
        allow(&APP_NODES, FOLLOW),
        allow(&CLOUD_LISTENERS, FOLLOW),
        allow(&POOLS, &["create", "patch"]),
    ];
    let resources = vec![&INGRESSES, &APP_SERVICES, &APP_NODES, &CLOUD_LISTENERS];
    Needs { resources, crds: Box::new(|| Ok(crds::all())), permissions }
}

impl ClbIngresses {
    pub fn new(args: &Args, find_clb: pool::FindClb) -> Self {
        Self { args: args.clone(), find_clb }
    }
}

impl FrontDoor for ClbIngresses {}

impl Door for ClbIngresses {
    fn watches(&self, reactor: &mut Reactor, template: &Watch) -> Vec<BoxFuture<'static, ()>> {
        vec![
            reactor.watch(template.of(&INGRESSES), |cluster| &mut cluster.part_mut(&TABLES).ingresses),
            reactor.watch(template.of(&APP_SERVICES), |cluster| &mut cluster.part_mut(&TABLES).app_services),
            reactor.watch(template.of(&APP_NODES), |cluster| &mut cluster.part_mut(&TABLES).app_nodes),
            reactor.watch(template.of(&CLOUD_LISTENERS), |cluster| &mut cluster.part_mut(&TABLES).listeners),
        ]
    }

    fn kinds(&self) -> Vec<&'static str> {
        vec![INGRESSES.id]
    }

    fn desired(&self, reader: &Reader, subject: &ObjectRef, seen: Seen) -> Vec<Desired> {
        claim::desired(&self.args, reader, subject, &seen)
    }

    fn keeps_flows(&self, reader: &Reader, pool: &str) -> bool {
        crate::doors::pool::keeps_flows(reader, pool)
    }

    fn on_change(&self, queue: &Queue, cache: &Cache, change: &Change) {
        if change.object.kind() == INGRESSES.id {
            queue.add(Task::Claim, &change.object);
        } else if change.object.kind() == POOLS.id && change.matters {
            // One that names a missing or unfit pool has no claim to hear of this through.
            for ingress in cache.cluster.part(&TABLES).ingresses.iter() {
                queue.add(Task::Claim, &ingress.meta.object);
            }
        }
    }

    fn on_claim(&self, queue: &Queue, subject: &ObjectRef) {
        queue.add(Task::Claim, subject);
    }

    fn write<'a>(
        self: Arc<Self>,
        writer: &'a mut Writer<'_>,
        _: Task,
        object: &'a ObjectRef,
    ) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(async move { status::write(&self.args, writer, object).await })
    }

    fn live_problems(&self, cluster: &Cluster, _: &Reader) -> Vec<KnownProblem> {
        status::live_problems(cluster)
    }

    fn start(self: Arc<Self>, env: Arc<Env>) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async move { pool::keep(&self.args, self.find_clb, &env).await })
    }
}
