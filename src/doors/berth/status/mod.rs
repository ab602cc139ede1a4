//! What is written back for pools, balancers and claims, and when.

mod advice;
mod backends;
mod claim;
mod game_server;
pub(super) mod ignored;
mod old_ports;
pub(super) mod own_balancer;
mod plain_values;
mod pool;
pub(super) mod problems;
mod report;
mod stale_slices;
mod target;

use berth_actors::model::{Event, ObjectRef};
use berth_actors::{Commit, State};

use super::desired::DesiredPortClaim;
use super::{delegated, names};
use crate::api;
use crate::cluster::{ApiError, BALANCERS, Change, PODS, POOLS, PORT_CLAIMS, SERVICES};
use crate::reconcile::objects::Cache;
use crate::reconcile::status::{Queue, Task, Writer};
use crate::reconcile::{copies, moves};

pub(super) async fn write(writer: &mut Writer<'_>, task: Task, object: &ObjectRef) -> Result<(), ApiError> {
    match task {
        Task::Balancer => copies::write(writer, object).await,
        Task::Pool => pool::write(writer, object).await,
        Task::Target => {
            let has_written = delegated::write(writer, object).await?;
            if has_written { Ok(()) } else { show_endpoints(writer, object).await }
        }
        Task::Record => ignored::write(writer, object).await,
        _ => claim::write(writer, object).await,
    }
}

/// A refusal of one of these writes must not keep the others back.
async fn show_endpoints(writer: &mut Writer<'_>, subject: &ObjectRef) -> Result<(), ApiError> {
    let desired = DesiredPortClaim::of(&writer.env.shared.cache.read(), subject);
    let report = desired.map(|desired| report::report_on(writer.env, subject, &desired));
    let named = names::write(writer, subject, report.as_ref()).await;
    target::write(writer, subject, report.as_ref()).await?;
    game_server::write(writer, subject).await.and(named)
}

pub(super) fn add_claim(queue: &Queue, claim: &ObjectRef) {
    queue.add(Task::Target, claim);
    queue.add(Task::Claim, claim);
}

/// Queues the jobs that a changed object calls for.
pub(super) fn on_change(queue: &Queue, cache: &Cache, change: &Change) {
    let object = &change.object;
    let cluster = &cache.cluster;
    let metas = || change.old.iter().chain(&change.new);
    match object.kind() {
        kind if kind == BALANCERS.id => {
            queue.add(Task::Balancer, object);
            moves::on_balancer_change(queue, change);
            let pools = metas().filter(|_| change.matters).filter_map(|meta| meta.label(copies::POOL_LABEL));
            pools.for_each(|pool| queue.add(Task::Pool, &POOLS.object("", pool)));
        }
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
            let is_target = [SERVICES.id, PODS.id].contains(&object.kind());
            if is_target && change.matters && ignored::may_concern(cluster, change) {
                queue.add(Task::Record, object);
            }
        }
    }
    for claim in metas().filter_map(|meta| delegated::carried_claim(meta)) {
        queue.add(Task::Target, object);
        add_claim(queue, &claim);
    }
}

/// Queues the jobs of the pool and the balancer that a commit is about.
pub(super) fn on_commit(queue: &Queue, commit: &Commit) {
    let balancer = match &commit.state {
        State::Pool(pool) => return queue.add(Task::Pool, &POOLS.object("", &pool.name)),
        State::Balancer(balancer) => balancer,
    };
    let is_structural = |event: &Event| matches!(event, Event::Balancer(_, event) if !event.is_about_backends());
    // A commit without entries follows a rebuild, and anything may have been missed.
    let shows = commit.entries.is_empty() || commit.entries.iter().any(|entry| is_structural(&entry.event));
    if shows && let Some(pool) = balancer.spec.pool() {
        queue.add(Task::Balancer, &BALANCERS.object("", &balancer.name));
        queue.add(Task::Pool, &POOLS.object("", pool));
    }
}
