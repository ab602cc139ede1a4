//! Berth's own front door: pools, their balancers, and claims for Services and Pods.

pub mod claim;
pub mod delegated;
pub mod pool;
pub mod status;

use std::sync::Arc;

use berth_actors::model::{ObjectRef, Seen};
use berth_actors::{Commit, Wish};
use futures::future::BoxFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use status::{announce_recovery, usage};

use crate::api;
use crate::cluster::watch::Watch;
use crate::cluster::{ApiError, BALANCERS, Change, PODS, POOLS, PORT_CLAIMS, Resource, SERVICES, STATEFUL_SETS};
use crate::controller::apis::{Permission, allow, allow_status};
use crate::reconcile::door::Door;
use crate::reconcile::sources::{Cache, Reactor, Reader};
use crate::reconcile::status::{Env, Queue, Task, Writer};

pub struct Pools;

impl Door for Pools {
    fn resources(&self) -> Vec<&'static Resource> {
        vec![&POOLS, &BALANCERS, &PORT_CLAIMS]
    }

    fn crds(&self) -> Vec<CustomResourceDefinition> {
        vec![api::BalancerPool::crd(), api::Balancer::crd(), api::PortClaim::crd()]
    }

    fn permissions(&self) -> Vec<Permission> {
        const OWN: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];
        vec![
            allow(&POOLS, &["get", "list", "watch", "patch"]),
            allow(&BALANCERS, OWN),
            allow(&PORT_CLAIMS, OWN),
            allow_status(&POOLS, &["update"]),
            allow_status(&BALANCERS, &["update"]),
            allow_status(&PORT_CLAIMS, &["update"]),
            allow(&STATEFUL_SETS, &["list", "watch"]),
            allow(&PODS, &["patch"]),
            allow(&SERVICES, &["create", "patch", "delete"]),
            allow_status(&SERVICES, &["patch"]),
        ]
    }

    fn watches(&self, reactor: &mut Reactor, template: &Watch) -> Vec<BoxFuture<'static, ()>> {
        vec![
            reactor.watch(template.of(&POOLS), |cluster| &mut cluster.pools),
            reactor.watch(template.of(&BALANCERS), |cluster| &mut cluster.balancers),
            reactor.watch(template.of(&PORT_CLAIMS), |cluster| &mut cluster.claims),
            reactor.watch(template.of(&STATEFUL_SETS), |cluster| &mut cluster.stateful_sets),
        ]
    }

    fn kinds(&self) -> Vec<&'static str> {
        vec![POOLS.id, BALANCERS.id, PORT_CLAIMS.id, SERVICES.id, PODS.id]
    }

    fn wishes(&self, reader: &Reader, subject: &ObjectRef, seen: Seen) -> Vec<Wish> {
        let wish = match subject.kind() {
            kind if kind == POOLS.id => Some(pool::wish(reader, subject, seen)),
            kind if kind == BALANCERS.id => pool::orders(reader, subject, seen),
            _ => claim::wish(reader, subject).map(|wish| Wish::Claim(subject.clone(), Some(wish), seen)),
        };
        wish.into_iter().collect()
    }

    fn on_change(&self, queue: &Queue, cache: &Cache, change: &Change) {
        status::on_change(queue, cache, change);
        delegated::on_change(queue, change);
    }

    fn on_wish(&self, queue: &Queue, subject: &ObjectRef) {
        status::add_claim(queue, subject);
    }

    fn on_commit(&self, queue: &Queue, commit: &Commit) {
        status::on_commit(queue, commit);
        delegated::on_commit(queue, commit);
    }

    fn write<'a>(
        &'a self,
        writer: &'a mut Writer<'_>,
        task: Task,
        object: &'a ObjectRef,
    ) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(status::write(writer, task, object))
    }

    fn start(&self, env: Arc<Env>) -> BoxFuture<'_, anyhow::Result<()>> {
        status::on_start(&env.queue, &env.shared.view);
        Box::pin(async { Ok(()) })
    }
}
