//! What is written back for pools, balancers and claims, and when.

mod balancer;
mod claim;
mod pool;
pub mod report;
mod target;

use std::sync::Arc;

use berth_actors::model::{Event, ObjectRef};
use berth_actors::runtime::View;
use berth_actors::{Commit, State};
pub use claim::replacing;
pub use pool::usage;

use crate::api;
use crate::cluster::{ApiError, BALANCERS, Change, PODS, POOLS, PORT_CLAIMS, SERVICES};
use crate::reconcile::sources::Cache;
use crate::reconcile::status::{Env, Notice, Queue, Task, Writer};

pub(super) async fn write(writer: &mut Writer<'_>, task: Task, object: &ObjectRef) -> Result<(), ApiError> {
    match task {
        Task::Balancer => balancer::write(writer, object).await,
        Task::Pool => pool::write(writer, object).await,
        Task::Target if super::delegated::write(writer, object).await? => Ok(()),
        Task::Target => target::write(writer, object).await,
        _ => claim::write(writer, object).await,
    }
}

/// Says on each pool that its state was rebuilt from the cluster.
pub async fn announce_recovery(env: Arc<Env>, why: String) {
    let pools: Vec<_> = env.shared.cache.read().cluster.pools.iter().map(|pool| pool.meta.clone()).collect();
    let message = format!("Berth took its grants from the Balancer objects, because {why}");
    for pool in pools {
        let mut writer = Writer::new(&env, (Task::Pool, pool.object.clone()));
        writer.event(&POOLS, &pool, Notice::warning("Recovered", &message)).await;
    }
}

/// Claims of other doors get a `Claim` job too, which goes to their own door.
pub(super) fn add_claim(queue: &Queue, claim: &ObjectRef) {
    if [SERVICES.id, PODS.id, PORT_CLAIMS.id].contains(&claim.kind()) {
        queue.add(Task::Target, claim);
    }
    queue.add(Task::Claim, claim);
}

/// Queues the jobs that a changed object calls for.
pub(super) fn on_change(queue: &Queue, cache: &Cache, change: &Change) {
    let (object, cluster) = (&change.object, &cache.cluster);
    let metas = || change.old.iter().chain(&change.new);
    match object.kind() {
        kind if kind == BALANCERS.id => queue.add(Task::Balancer, object),
        kind if kind == POOLS.id => queue.add(Task::Pool, object),
        kind if kind == PORT_CLAIMS.id => {
            let by_object = cluster.claims.get(object).and_then(|claim| super::claim::generated_for(claim));
            let by_owner = metas().filter_map(|meta| {
                Some(ObjectRef::new(meta.label(api::GENERATED_LABEL)?, meta.namespace(), &meta.owner.as_ref()?.name))
            });
            let targets = by_object.into_iter().chain(super::claim::generated_for_name(object)).chain(by_owner);
            targets.chain([object.clone()]).for_each(|claim| queue.add(Task::Claim, &claim));
        }
        _ => {
            if cache.claims.contains_key(object)
                || metas().any(|meta| meta.annotation(api::ENDPOINTS_ANNOTATION).is_some())
            {
                add_claim(queue, object);
            }
        }
    }
}

/// Queues the jobs for newly recorded state.
pub(super) fn on_commit(queue: &Queue, commit: &Commit) {
    // Without entries, it follows a rebuild, and anything may have been missed.
    let (mut is_structural, mut concerns_all) = (commit.entries.is_empty(), commit.entries.is_empty());
    for entry in &commit.entries {
        match &entry.event {
            Event::Pool(_, event) => event.claim().into_iter().for_each(|claim| add_claim(queue, claim)),
            Event::Balancer(_, event) if event.is_about_backends() => {
                event.claim().into_iter().for_each(|claim| queue.add(Task::Claim, claim));
            }
            Event::Balancer(_, event) => {
                is_structural = true;
                concerns_all |= event.claim().is_none();
                event.claim().into_iter().for_each(|claim| add_claim(queue, claim));
            }
            Event::System(_) => {}
        }
    }
    match &commit.state {
        State::Pool(pool) => {
            queue.add(Task::Pool, &POOLS.object("", &pool.name));
            pool.claims.keys().filter(|_| concerns_all).for_each(|claim| add_claim(queue, claim));
        }
        State::Balancer(balancer) => {
            if let Some(pool) = balancer.spec.pool.as_ref().filter(|_| is_structural) {
                queue.add(Task::Balancer, &BALANCERS.object("", &balancer.name));
                queue.add(Task::Pool, &POOLS.object("", pool));
            }
            balancer.tenancies.keys().filter(|_| concerns_all).for_each(|claim| add_claim(queue, claim));
        }
    }
}

/// Queues a job for each recorded balancer, whose object may be missing or behind.
pub(super) fn on_start(queue: &Queue, view: &View) {
    for balancer in view.balancers().iter().filter(|balancer| balancer.spec.pool.is_some()) {
        queue.add(Task::Balancer, &BALANCERS.object("", &balancer.name));
    }
}
