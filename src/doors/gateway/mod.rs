//! The front door for Gateway API: a Gateway is one claim for the exact ports of its TCP and UDP listeners.
//!
//! ```text
//! GatewayClass ─► pool ─┐
//! Gateway ─► listeners ─┴─► claim ─► status
//! TCPRoute, UDPRoute ─► attachment ─► backends
//! ```

mod api;
mod attachment;
mod backends;
mod claim;
mod class;
mod status;

use std::sync::Arc;

use berth_actors::Desired;
use berth_actors::model::{ObjectRef, Protocol, Seen};
use futures::future::BoxFuture;

use self::api::{CLASSES, GATEWAYS, GRANTS, OLD_GRANTS, OLD_TCP_ROUTES, OLD_UDP_ROUTES, TCP_ROUTES, UDP_ROUTES};
use crate::cluster::permissions::{allow, allow_status};
use crate::cluster::watch::Watch;
use crate::cluster::{ApiError, Change, Cluster, Part, Resource, Table};
use crate::doors::{FrontDoor, Needs};
use crate::history::LiveProblem;
use crate::reconcile::door::Door;
use crate::reconcile::sources::{Cache, Reactor, Reader};
use crate::reconcile::status::{Env, Queue, Task, Writer};

const KINDS: [&Resource; 4] = [&CLASSES, &GATEWAYS, &TCP_ROUTES, &UDP_ROUTES];

pub struct Gateways;

static TABLES: Part<Tables> = Part::new(&GATEWAYS, Tables::default);

/// This door's part of the cache.
struct Tables {
    classes: Table<api::Class>,
    gateways: Table<api::Gateway>,
    tcp_routes: Table<api::Route>,
    udp_routes: Table<api::Route>,
    grants: Table<api::Grant>,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            classes: Table::new(&CLASSES),
            gateways: Table::new(&GATEWAYS),
            tcp_routes: Table::new(&TCP_ROUTES),
            udp_routes: Table::new(&UDP_ROUTES),
            grants: Table::new(&GRANTS),
        }
    }
}

impl Tables {
    fn routes(&self, protocol: Protocol) -> &Table<api::Route> {
        if protocol == Protocol::Udp { &self.udp_routes } else { &self.tcp_routes }
    }
}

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
        let wish = (subject.kind() == GATEWAYS.id).then(|| claim::wish(reader, subject)).flatten();
        wish.map(|wish| Desired::Claim(subject.clone(), Some(wish), seen)).into_iter().collect()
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

    fn live_problems(&self, cluster: &Cluster, _: &Reader) -> Vec<LiveProblem> {
        status::faults(cluster.part(&TABLES))
    }

    fn start(self: Arc<Self>, _: Arc<Env>) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async { Ok(()) })
    }
}
