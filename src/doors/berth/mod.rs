//! Berth's own front door: pools, their balancers, and claims for Services and Pods.

mod agones;
mod claim;
pub mod delegated;
mod desired;
mod existing;
mod generated;
mod names;
mod pool;
mod preview;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use berth_actors::model::{KnownProblem, ObjectRef, Seen};
use berth_actors::{Commit, Desired};
pub use claim::Admitted;
use futures::future::BoxFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use preview::{Preview, check_old_safeguards, preview};

use crate::api;
use crate::cluster::permissions::{allow, allow_optionally, allow_status};
use crate::cluster::watch::{Unavailable, Watch};
use crate::cluster::{
    ApiError, BALANCERS, Change, Cluster, ENDPOINT_SLICES, GAME_SERVERS, Kube, PODS, POOLS, PORT_CLAIMS, SERVICES,
    STATEFUL_SETS,
};
use crate::doors::{Check, FrontDoor, Needs};
use crate::reconcile::copies;
use crate::reconcile::door::Door;
use crate::reconcile::objects::{Cache, Reactor, Reader};
use crate::reconcile::status::{Env, Queue, Task, Writer};

#[derive(Default)]
pub struct Pools {}

pub fn needs() -> Needs {
    const OWN: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];
    let permissions = vec![
        allow(&POOLS, &["get", "list", "watch", "patch"]),
        allow(&BALANCERS, OWN),
        allow(&PORT_CLAIMS, OWN),
        allow_status(&POOLS, &["update"]),
        allow_status(&BALANCERS, &["update"]),
        allow_status(&PORT_CLAIMS, &["update"]),
        allow(&STATEFUL_SETS, &["list", "watch"]),
        allow_optionally(&ENDPOINT_SLICES, &["list", "watch"]),
        allow_optionally(&GAME_SERVERS, &["list", "watch", "patch"]),
        names::PERMISSION,
        allow(&PODS, &["patch"]),
        allow(&SERVICES, &["create", "patch", "delete"]),
        allow_status(&SERVICES, &["patch"]),
    ];
    Needs { resources: vec![&POOLS, &BALANCERS, &PORT_CLAIMS], crds: Box::new(crds), permissions }
}

fn crds() -> serde_json::Result<Vec<CustomResourceDefinition>> {
    Ok(vec![api::BalancerPool::crd(), api::Balancer::crd(), api::PortClaim::crd()])
}

fn slices(template: &Watch) -> Watch {
    // Those of Services with a selector are many, and Berth finds their pods itself.
    let label_selector = "endpointslice.kubernetes.io/managed-by notin (endpointslice-controller.k8s.io, berth.dev)";
    Watch { label_selector, optional_for: Some("serve Services without a selector"), ..template.of(&ENDPOINT_SLICES) }
}

fn game_servers(template: &Watch) -> Watch {
    Watch { optional_for: Some("label Agones' GameServers, or spare them in a drain"), ..template.of(&GAME_SERVERS) }
}

impl FrontDoor for Pools {
    fn examine<'a>(&'a self, kube: &'a Kube) -> BoxFuture<'a, Vec<Check>> {
        Box::pin(async move {
            let template = Watch::new(kube, &PODS);
            let mut checks = Vec::new();
            for watch in [slices(&template), game_servers(&template)] {
                if watch.unavailable().await.is_ok_and(|why| why == Some(Unavailable::NotPermitted)) {
                    checks.push((watch.resource.qualified(), Err(anyhow::anyhow!(watch.lacks_permission()))));
                }
            }
            checks
        })
    }
}

impl Door for Pools {
    fn watches(&self, reactor: &mut Reactor, template: &Watch) -> Vec<BoxFuture<'static, ()>> {
        vec![
            reactor.watch(template.of(&POOLS), |cluster| &mut cluster.pools),
            reactor.watch(template.of(&BALANCERS), |cluster| &mut cluster.balancers),
            reactor.watch(template.of(&PORT_CLAIMS), |cluster| &mut cluster.claims),
            reactor.watch(template.of(&STATEFUL_SETS), |cluster| &mut cluster.stateful_sets),
            reactor.watch(slices(template), |cluster| &mut cluster.slices),
            reactor.watch(game_servers(template), |cluster| &mut cluster.game_servers),
            names::start_watch(reactor, template),
        ]
    }

    fn kinds(&self) -> Vec<&'static str> {
        vec![POOLS.id, BALANCERS.id, PORT_CLAIMS.id, SERVICES.id, PODS.id]
    }

    fn desired(&self, reader: &Reader, subject: &ObjectRef, seen: Seen) -> Vec<Desired> {
        let desired = match subject.kind() {
            kind if kind == POOLS.id => Some(pool::desired(reader, subject, seen)),
            kind if kind == BALANCERS.id => pool::controls(reader, subject, seen),
            _ => claim::desired(reader, subject).map(|claim| Desired::Claim(subject.clone(), Some(claim), seen)),
        };
        desired.into_iter().collect()
    }

    fn keeps_flows(&self, reader: &Reader, pool: &str) -> bool {
        crate::doors::pool::keeps_flows(reader, pool)
    }

    fn on_change(&self, queue: &Queue, cache: &Cache, change: &Change) {
        status::on_change(queue, cache, change);
        agones::on_change(queue, change);
        names::on_change(queue, &cache.cluster, change);
    }

    fn on_claim(&self, queue: &Queue, subject: &ObjectRef) {
        status::add_claim(queue, subject);
    }

    fn on_desired(&self, queue: &Queue, subject: &ObjectRef) {
        queue.add_at_leisure(Task::Target, subject);
        queue.add(Task::Claim, subject);
    }

    fn on_commit(&self, queue: &Queue, commit: &Commit) {
        status::on_commit(queue, commit);
        delegated::on_commit(queue, commit);
    }

    fn write<'a>(
        self: Arc<Self>,
        writer: &'a mut Writer<'_>,
        task: Task,
        object: &'a ObjectRef,
    ) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(status::write(writer, task, object))
    }

    fn live_problems(&self, cluster: &Cluster, reader: &Reader) -> Vec<KnownProblem> {
        status::problems::all(cluster, reader)
    }

    fn start(self: Arc<Self>, env: Arc<Env>) -> BoxFuture<'static, anyhow::Result<()>> {
        copies::on_start(&env.queue, &env.shared.view);
        Box::pin(async { Ok(()) })
    }
}
