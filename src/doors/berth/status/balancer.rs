//! `Balancer` objects: the log's backup, and so a step that the driver waits for.

use berth_actors::Mail;
use berth_actors::model::balancer::Command;
use berth_actors::model::{Balancer, ObjectRef};
use serde_json::json;

use super::report;
use crate::api::{self, BalancerStatus, Condition};
use crate::cluster::{ApiError, BALANCERS, Meta, POOLS};
use crate::reconcile::status::Task;
use crate::reconcile::status::{Notice, PENDING, Writer};

const POOL_LABEL: &str = "berth.dev/pool";

pub(super) async fn write(writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let env = writer.env;
    let found = env.shared.cache.read().cluster.balancers.get(object).cloned();
    let Some(balancer) = env.shared.view.balancer(object.name()) else {
        // Left by a crash before its first status, or made by hand.
        let Some(found) = found.filter(|found| found.get().is_none_or(|found| found.status.is_none())) else {
            return Ok(());
        };
        return remove(writer, &found.meta).await;
    };
    if balancer.gone {
        // Without the object, only the Lease can tell an old copy of the log that it is behind.
        env.fence.note_head().await;
        if let Some(meta) = env.kube.get(&BALANCERS, object).await?.map(|found| Meta::of_reply(object, &found)) {
            remove(writer, &meta).await?;
            announce_departure(writer, &balancer).await;
        }
        env.engine.tell(balancer.name.clone(), Mail::Balancer(Command::Close, Some(balancer.seq)));
        return Ok(());
    }

    let old = found.as_ref().and_then(|found| found.get()?.status.as_ref());
    if old.is_some_and(|old| old.stamp() > balancer.stamp) {
        return Err(ApiError::other("a later Berth has written it"));
    }
    let meta = match &found {
        Some(found) => writer.set_finalizer(&BALANCERS, &found.meta, api::FINALIZER, true).await?,
        None => {
            let metadata = json!({"labels": {POOL_LABEL: balancer.spec.pool}, "finalizers": [api::FINALIZER]});
            writer.create(&BALANCERS, object, json!({"metadata": metadata, "spec": {}})).await?
        }
    };
    let old_conditions = old.map(|old| &old.conditions[..]).unwrap_or_default();
    let status = BalancerStatus {
        used: balancer.sockets().len() as u32,
        foreign: balancer.foreign.keys().map(ToString::to_string).collect(),
        conditions: Condition::follow(conditions(&balancer), old_conditions, None),
        ..BalancerStatus::new(&balancer.outline())
    };
    let gone = || ApiError::other("it was deleted while it was being written");
    let meta = meta.ok_or_else(gone)?;
    if old != Some(&status) {
        writer.put_status(&BALANCERS, &meta, &status).await?.ok_or_else(gone)?;
    }
    env.engine.tell(balancer.name.clone(), Mail::Published(balancer.stamp));
    writer.warn_of(&BALANCERS, &meta, &status.conditions, old_conditions).await;
    Ok(())
}

async fn remove(writer: &mut Writer<'_>, meta: &Meta) -> Result<(), ApiError> {
    match writer.set_finalizer(&BALANCERS, meta, api::FINALIZER, false).await? {
        Some(meta) if !meta.terminating => writer.delete(&BALANCERS, &meta).await,
        _ => Ok(()),
    }
}

/// A balancer that Berth made and leaves running goes on costing money, so that is said aloud.
async fn announce_departure(writer: &mut Writer<'_>, balancer: &Balancer) {
    let pool = POOLS.object("", balancer.spec.pool.as_deref().unwrap_or_default());
    writer.env.queue.add(Task::Pool, &pool);
    let is_retained = balancer.spec.retire == Some(berth_actors::model::balancer::Retire::Retain);
    let Some(id) = balancer.record_id().filter(|_| is_retained) else { return };
    let known_as = balancer
        .handle
        .as_ref()
        .map_or_else(|| format!("record id {id}, if it was created"), |handle| json!(handle).to_string());
    let message = format!("{} is no longer managed, and is left running: {known_as}", balancer.name);
    tracing::warn!("{message}");
    let found = writer.env.shared.cache.read().cluster.pools.get(&pool).cloned();
    if let Some(found) = found {
        writer.event(&POOLS, &found.meta, Notice::warning("BalancerRetained", &message)).await;
    }
}

fn conditions(balancer: &Balancer) -> Vec<Condition> {
    let problem = report::balancer_problem(balancer);
    let failure = problem.clone().filter(|problem| problem.reason != PENDING);
    let ready = match failure.or_else(|| report::listener_problem(balancer, |_| true)).or(problem) {
        Some(problem) => problem.condition("Ready"),
        None if balancer.orders.drain => {
            Condition::new("Ready", true, "Draining", "its claims are moving to other balancers")
        }
        None if !balancer.is_schedulable() => Condition::new("Ready", true, "Cordoned", "it takes no new claims"),
        None => Condition::new("Ready", true, "Serving", ""),
    };
    let orphans: Vec<_> =
        balancer.foreign.iter().filter(|(_, is_orphan)| **is_orphan).map(|(key, _)| key.to_string()).collect();
    let message = format!("these listeners carry Berth's mark, but no claim holds them: {}", orphans.join(", "));
    let orphans = (!orphans.is_empty()).then(|| Condition::new("NoOrphans", false, "OrphanedListeners", message));
    [ready].into_iter().chain(orphans).collect()
}
