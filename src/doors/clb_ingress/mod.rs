//! The front door for clb-controller's `ClbIngress`: a claim for exact ports on a pool with one balancer.
//!
//! ```text
//! ClbIngress ─► rules ─► claim, on each pool that its label names ─► status
//!                          ├─ backends: Services and Pods, or AppSvc and AppNode
//!                          └─ adoption: CloudListener
//! ```

mod adoption;
mod api;
mod backends;
mod claim;
mod crds;
mod flags;
mod pool;
mod rules;
mod status;
mod tls;

use std::sync::Arc;

use berth_actors::model::{ObjectRef, Seen};
use berth_actors::{Commit, Wish};
pub use flags::Args;
use futures::future::BoxFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
pub use tls::with_keys;

use self::api::{APP_NODES, APP_SERVICES, CLOUD_LISTENERS, INGRESSES};
use crate::cluster::watch::Watch;
use crate::cluster::{ApiError, Change, POOLS, Resource, Table};
use crate::controller::apis::{Permission, allow};
use crate::reconcile::door::Door;
use crate::reconcile::sources::{Cache, Reactor, Reader};
use crate::reconcile::status::{Env, Queue, Task, Writer};

pub struct ClbIngresses;

/// This door's part of the cache.
pub struct Tables {
    ingresses: Table<api::Ingress>,
    app_services: Table<api::AppService>,
    app_nodes: Table<api::AppNode>,
    listeners: Table<api::CloudListener>,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            ingresses: Table::new(&INGRESSES),
            app_services: Table::new(&APP_SERVICES),
            app_nodes: Table::new(&APP_NODES).indexed_by_label(),
            listeners: Table::new(&CLOUD_LISTENERS),
        }
    }
}

impl Door for ClbIngresses {
    fn resources(&self) -> Vec<&'static Resource> {
        vec![&INGRESSES, &APP_SERVICES, &APP_NODES, &CLOUD_LISTENERS]
    }

    fn crds(&self) -> Vec<CustomResourceDefinition> {
        crds::all()
    }

    fn permissions(&self) -> Vec<Permission> {
        const FOLLOW: &[&str] = &["list", "watch"];
        vec![
            // The status is no subresource.
            allow(&INGRESSES, &["list", "watch", "patch"]),
            allow(&APP_SERVICES, FOLLOW),
            allow(&APP_NODES, FOLLOW),
            allow(&CLOUD_LISTENERS, FOLLOW),
            allow(&POOLS, &["create", "patch"]),
        ]
    }

    fn watches(&self, reactor: &mut Reactor, template: &Watch) -> Vec<BoxFuture<'static, ()>> {
        vec![
            reactor.watch(template.of(&INGRESSES), |cluster| &mut cluster.clb.ingresses),
            reactor.watch(template.of(&APP_SERVICES), |cluster| &mut cluster.clb.app_services),
            reactor.watch(template.of(&APP_NODES), |cluster| &mut cluster.clb.app_nodes),
            reactor.watch(template.of(&CLOUD_LISTENERS), |cluster| &mut cluster.clb.listeners),
        ]
    }

    fn kinds(&self) -> Vec<&'static str> {
        vec![INGRESSES.id]
    }

    fn wishes(&self, reader: &Reader, subject: &ObjectRef, seen: Seen) -> Vec<Wish> {
        claim::wishes(reader, subject, &seen)
    }

    fn on_change(&self, queue: &Queue, cache: &Cache, change: &Change) {
        if change.object.kind() == INGRESSES.id {
            queue.add(Task::Claim, &change.object);
        } else if change.object.kind() == POOLS.id && change.matters {
            // One that names a missing or unfit pool has no claim to hear of this through.
            cache.cluster.clb.ingresses.iter().for_each(|ingress| queue.add(Task::Claim, &ingress.meta.object));
        }
    }

    fn on_wish(&self, queue: &Queue, subject: &ObjectRef) {
        queue.add(Task::Claim, subject);
    }

    /// The pools' door queues a job for every claim that a commit concerns, whichever door it is of.
    fn on_commit(&self, _: &Queue, _: &Commit) {}

    fn write<'a>(
        &'a self,
        writer: &'a mut Writer<'_>,
        _: Task,
        object: &'a ObjectRef,
    ) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(status::write(writer, object))
    }

    fn start(&self, env: Arc<Env>) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async move { pool::keep(&env).await })
    }
}
