//! What the door watches, and which part answers each question.

use std::sync::Arc;

use berth_actors::Desired;
use berth_actors::model::{KnownProblem, ObjectRef, Seen};
use futures::future::BoxFuture;

use super::api::{CLASSES, GATEWAYS, GRANTS, OLD_GRANTS, OLD_TCP_ROUTES, OLD_UDP_ROUTES, TCP_ROUTES, UDP_ROUTES};
use super::tables::TABLES;
use super::{claim, status};
use crate::cluster::permissions::{allow, allow_status};
use crate::cluster::watch::Watch;
use crate::cluster::{ApiError, Change, Cluster, Resource};
use crate::doors::{FrontDoor, Needs};
use crate::reconcile::door::Door;
use crate::reconcile::objects::{Cache, Reactor, Reader};
use crate::reconcile::status::{Env, Queue, Task, Writer};

const KINDS: [&Resource; 4] = [&CLASSES, &GATEWAYS, &TCP_ROUTES, &UDP_ROUTES];

pub struct Gateways;

pub fn needs() -> Needs {
    let follow = KINDS.into_iter().chain([&GRANTS]).map(|resource| allow(resource, &["list", "watch"]));
    let permissions = follow.chain(KINDS.map(|resource| allow_status(resource, &["patch"]))).collect();
    // The CRDs are not Berth's, and a cluster may have Gateways without these routes.
    Needs { resources: vec![&CLASSES, &GATEWAYS], crds: Box::new(|| Ok(Vec::new())), permissions }
}

impl FrontDoor for Gateways {}

impl Door for Gateways {
    fn watches(&self, reactor: &mut Reactor, template: &Watch) -> Vec<BoxFuture<'static, ()>> {
        let optional = |resource, other_version, purpose| Watch {
            other_version: Some(other_version),
            optional_for: Some(purpose),
            ..template.of(resource)
        };
        let tcp_routes = optional(&TCP_ROUTES, &OLD_TCP_ROUTES, "serve TCPRoutes");
        let udp_routes = optional(&UDP_ROUTES, &OLD_UDP_ROUTES, "serve UDPRoutes");
        let grants = optional(&GRANTS, &OLD_GRANTS, "route into other namespaces");
        vec![
            reactor.watch(template.of(&CLASSES), |cluster| &mut cluster.part_mut(&TABLES).classes),
            reactor.watch(template.of(&GATEWAYS), |cluster| &mut cluster.part_mut(&TABLES).gateways),
            reactor.watch(tcp_routes, |cluster| &mut cluster.part_mut(&TABLES).tcp_routes),
            reactor.watch(udp_routes, |cluster| &mut cluster.part_mut(&TABLES).udp_routes),
            reactor.watch(grants, |cluster| &mut cluster.part_mut(&TABLES).grants),
        ]
    }

    fn kinds(&self) -> Vec<&'static str> {
        KINDS.map(|resource| resource.id).into()
    }

    fn desired(&self, reader: &Reader, subject: &ObjectRef, seen: Seen) -> Vec<Desired> {
        if subject.kind() != GATEWAYS.id {
            return Vec::new();
        }
        let Some(claim) = claim::desired(reader, subject) else { return Vec::new() };
        vec![Desired::Claim(subject.clone(), Some(claim), seen)]
    }

    fn keeps_flows(&self, reader: &Reader, pool: &str) -> bool {
        crate::doors::pool::keeps_flows(reader, pool)
    }

    fn on_change(&self, queue: &Queue, _: &Cache, change: &Change) {
        if KINDS.iter().any(|resource| resource.id == change.object.kind()) {
            queue.add(Task::Claim, &change.object);
        }
    }

    fn on_claim(&self, queue: &Queue, gateway: &ObjectRef) {
        queue.add(Task::Claim, gateway);
    }

    fn write<'a>(
        self: Arc<Self>,
        writer: &'a mut Writer<'_>,
        _: Task,
        object: &'a ObjectRef,
    ) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(status::write(writer, object))
    }

    fn live_problems(&self, cluster: &Cluster, reader: &Reader) -> Vec<KnownProblem> {
        status::live_problems(cluster.part(&TABLES), reader)
    }

    fn start(self: Arc<Self>, _: Arc<Env>) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async { Ok(()) })
    }
}
