//! `Balancer` objects: the log's backup, and so a step that the driver waits for.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use berth_actors::Mail;
use berth_actors::model::balancer::{BalancerCopy, Command, Retire};
use berth_actors::model::{Balancer, Name, ObjectRef, World, budget};
use berth_actors::runtime::View;
use serde_json::{Value, json};

use super::report;
use super::status::{ClusterEvent, Env, PENDING, Queue, Task, Writer};
use crate::api::{self, BalancerStatus, Condition, lenient};
use crate::cluster::watch::Watch;
use crate::cluster::{ApiError, BALANCERS, Custom, Kube, Meta, POOLS};

/// What each `Balancer` object says.
pub type Copies = BTreeMap<Name, BalancerCopy>;

const POOL_LABEL: &str = "berth.dev/pool";
const MAX_FOREIGN_BYTES: usize = 24 << 10;

pub async fn write(writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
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
    // An earlier leader's copy can be ahead of the log too, if its write landed after this start. No driver has
    // heard of what it adds, so it is written over.
    if old.is_some_and(|old| old.stamp() > balancer.stamp && old.stamp().epoch >= env.epoch) {
        return Err(ApiError::other("a later Berth has written it"));
    }
    let meta = match &found {
        Some(found) => writer.set_finalizer(&BALANCERS, &found.meta, api::FINALIZER, true).await?,
        None => {
            let metadata = json!({"labels": {POOL_LABEL: balancer.spec.pool()}, "finalizers": [api::FINALIZER]});
            writer.create(&BALANCERS, object, json!({"metadata": metadata, "spec": {}})).await?
        }
    };
    let old_conditions = old.map(|old| &old.conditions[..]).unwrap_or_default();
    let status = BalancerStatus {
        used: balancer.sockets().len() as u32,
        foreign: foreign(&balancer),
        conditions: Condition::follow(conditions(&balancer), old_conditions, None),
        ..BalancerStatus::new(&budget::fitted(balancer.copy()))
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

/// The list is only for people, so a long one is cut.
fn foreign(balancer: &Balancer) -> Vec<String> {
    let mut names = Vec::new();
    let mut bytes = 0;
    for name in balancer.foreign.keys().map(ToString::to_string) {
        bytes += name.len() + 3;
        if bytes > MAX_FOREIGN_BYTES {
            break;
        }
        names.push(name);
    }
    names
}

async fn remove(writer: &mut Writer<'_>, meta: &Meta) -> Result<(), ApiError> {
    match writer.set_finalizer(&BALANCERS, meta, api::FINALIZER, false).await? {
        Some(meta) if !meta.terminating => writer.delete(&BALANCERS, &meta).await,
        _ => Ok(()),
    }
}

/// A balancer that Berth made and leaves running goes on costing money, so that is said aloud.
async fn announce_departure(writer: &mut Writer<'_>, balancer: &Balancer) {
    let pool = POOLS.object("", balancer.spec.pool_name());
    writer.env.queue.add(Task::Pool, &pool);
    if balancer.spec.retire != Some(Retire::Retain) {
        return;
    }
    let Some(id) = balancer.record_id() else { return };
    let known_as = balancer
        .handle
        .as_ref()
        .map_or_else(|| format!("record id {id}, if it was created"), |handle| json!(handle).to_string());
    let message = format!("{} is no longer managed, and is left running: {known_as}", balancer.name);
    tracing::warn!("{message}");
    let found = writer.env.shared.cache.read().cluster.pools.get(&pool).cloned();
    if let Some(found) = found {
        writer.event(&POOLS, &found.meta, ClusterEvent::warning("BalancerRetained", &message)).await;
    }
}

fn conditions(balancer: &Balancer) -> Vec<Condition> {
    let problem = report::balancer_problem(balancer);
    let failure = problem.clone().filter(|problem| problem.reason != PENDING);
    let ready = match failure.or_else(|| report::listener_problem(balancer)).or(problem) {
        Some(problem) => problem.condition("Ready"),
        None if balancer.controls.drain => {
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

/// The log's backup: what the `Balancer` objects say.
pub async fn read_copies(kube: &Kube, world: &World) -> Result<Copies> {
    let (objects, _) = Watch::new(kube, &BALANCERS)
        .list::<Custom<Value, Value>>()
        .await
        .context("cannot list the Balancer objects")?;
    let mut copies = BTreeMap::new();
    for object in objects {
        let name = Name::from(object.meta.name());
        // Read apart from the object, since a status that cannot be read must not pass for none.
        let status = object.body.ok().and_then(|balancer| balancer.status);
        let stored = status.map(|status| lenient::<BalancerStatus>(status)?.copy());
        let copy = match (stored.transpose(), world.balancers.get(&name)) {
            (Ok(Some(copy)), _) => copy,
            // A crash came between its creation and its first status, so no driver has heard of it.
            (Ok(None), _) => continue,
            (Err(_), Some(known)) => known.copy(),
            (Err(cause), None) => bail!(
                "the log does not know the Balancer {name}, and its status cannot be read: {cause}; mend or delete it"
            ),
        };
        copies.insert(name, copy);
    }
    Ok(copies)
}

/// Queues a job for each recorded balancer, whose object may be missing or behind.
pub fn on_start(queue: &Queue, view: &View) {
    for balancer in view.balancers().iter().filter(|balancer| balancer.spec.is_pooled()) {
        queue.add(Task::Balancer, &BALANCERS.object("", &balancer.name));
    }
}

/// Says on each pool that its state was rebuilt from the cluster.
pub async fn announce_recovery(env: Arc<Env>, why: String) {
    let pools: Vec<_> = env.shared.cache.read().cluster.pools.iter().map(|pool| pool.meta.clone()).collect();
    let message = format!("Berth took its grants from the Balancer objects, because {why}");
    for pool in pools {
        let mut writer = Writer::new(&env, (Task::Pool, pool.object.clone()));
        writer.event(&POOLS, &pool, ClusterEvent::warning("Recovered", &message)).await;
    }
}
