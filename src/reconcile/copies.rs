//! `Balancer` objects: the log's backup, and so a step that the driver waits for.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use berth_actors::Mail;
use berth_actors::model::balancer::{BalancerCopy, Command, Retire};
use berth_actors::model::{Balancer, ObjectRef, budget};
use berth_actors::runtime::View;
use serde_json::{Value, json};

use super::restores::{Origin, backup_annotations, copy_in, was_closed_in};
use super::status::{ClusterEvent, Env, PENDING, Queue, Task, Writer};
use super::{drains, report};
use crate::api::{self, BalancerStatus, Condition};
use crate::capabilities::Reference;
use crate::cluster::{self, ApiError, BALANCERS, Meta, Object, POOLS, SERVICES};

pub const POOL_LABEL: &str = "berth.dev/pool";
/// Changes within this time share one write of the annotation, and restored objects one start.
const GATHERING: Duration = Duration::from_millis(500);
const MAX_FOREIGN_BYTES: usize = 24 << 10;

pub async fn write(writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let env = writer.env;
    let found = env.shared.cache.read().cluster.balancers.get(object).cloned();
    let Some(balancer) = env.shared.view.balancer(object.name()) else {
        return match found {
            Some(found) => deal_with_unknown(writer, &found).await,
            None => Ok(()),
        };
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
        env.compare_again(&format!("the Balancer {} is newer than the log", balancer.name));
        return Err(ApiError::other("a later Berth has written it"));
    }
    let copy = budget::fitted(balancer.copy());
    let meta = match &found {
        Some(found) => writer.set_finalizer(&BALANCERS, &found.meta, api::FINALIZER, true).await?,
        None => {
            let annotations = backup_annotations(&Origin::new(env.shared.settings.provenance(), ""), &copy);
            let labels = json!({POOL_LABEL: balancer.spec.pool()});
            let metadata = json!({"labels": labels, "annotations": annotations, "finalizers": [api::FINALIZER]});
            writer.create(&BALANCERS, object, json!({"metadata": metadata, "spec": {}})).await?
        }
    };
    let old_conditions = old.map(|old| &old.conditions[..]).unwrap_or_default();
    let mut conditions = conditions(&balancer);
    conditions.extend(drains::condition(writer, &balancer, meta.as_ref()));
    let status = BalancerStatus {
        used: balancer.sockets().len() as u32,
        foreign: foreign(&balancer),
        conditions: Condition::follow(conditions, old_conditions, None),
        ..BalancerStatus::new(&copy)
    };
    let gone = || ApiError::other("it was deleted while it was being written");
    let meta = meta.ok_or_else(gone)?;
    let mut version = meta.version;
    if old != Some(&status) {
        version = writer.put_status(&BALANCERS, &meta, &status).await?.ok_or_else(gone)?;
    }
    env.engine.tell(balancer.name.clone(), Mail::Published(balancer.stamp));
    writer.warn_of(&BALANCERS, &meta, &status.conditions, old_conditions).await;
    let has_changed = version != meta.version;
    back_up(writer, &Meta { version, ..meta }, &copy, has_changed).await
}

/// No driver waits for this.
async fn back_up(writer: &mut Writer<'_>, meta: &Meta, copy: &BalancerCopy, has_changed: bool) -> Result<(), ApiError> {
    let origin = Origin::new(writer.env.shared.settings.provenance(), &meta.uid);
    let annotations = LazyCell::new(|| backup_annotations(&origin, copy));
    let is_there = |(key, value): (&String, &Value)| meta.annotation(key) == value.as_str();
    let is_current = !has_changed && annotations.as_object().into_iter().flatten().all(is_there);
    if is_current || writer.env.dry_run.is_some() || !writer.has_lasted("backup".into(), GATHERING) {
        return Ok(());
    }
    writer.forget_wait();
    let patch = json!({"metadata": {"annotations": *annotations}});
    writer.patch(&BALANCERS, meta, patch).await.map(drop)
}

/// An object whose balancer the log lacks has come back with the cluster, has come from a backup, or was made by hand.
async fn deal_with_unknown(writer: &mut Writer<'_>, found: &Object<cluster::Balancer>) -> Result<(), ApiError> {
    let (env, meta) = (writer.env, &found.meta);
    let status = found.get().and_then(|found| found.status.as_ref());
    let Some(stored) = status.map(BalancerStatus::copy).or_else(|| copy_in(meta)) else {
        // Its status may follow. Until then its pool says that the ports are unknown.
        let may_be_restored = meta.label(POOL_LABEL).is_some() && !meta.terminating;
        return if may_be_restored { Ok(()) } else { remove(writer, meta).await };
    };
    let Ok(copy) = stored else { return Ok(()) };
    if was_closed_in(&env.log.archive(), meta, &copy).await {
        remove_revived_service(writer, &copy).await?;
        return remove(writer, meta).await;
    }
    if writer.has_lasted("unknown".into(), GATHERING)
        && env.kube.get::<Value>(&BALANCERS, &meta.object).await?.is_some()
    {
        env.compare_again(&format!("the log does not know the Balancer {}", meta.name()));
    }
    Ok(())
}

/// The `service` driver's balancers are in the cluster, and so come back with it.
async fn remove_revived_service(writer: &mut Writer<'_>, copy: &BalancerCopy) -> Result<(), ApiError> {
    let is_service = Reference::parse(&copy.spec.driver).is_ok_and(|driver| driver.driver_name() == "service");
    let name = copy.handle.as_ref().and_then(|handle| handle.get("id")).filter(|_| is_service);
    let Some((name, id)) = name.zip(copy.spec.origin.record_id()) else { return Ok(()) };
    let shared = &writer.env.shared;
    let is_deleted_when_empty =
        shared.view.pool(copy.spec.pool_name()).is_some_and(|it| it.spec.reclaim == Some(Retire::Delete));
    let is_in_use = shared.view.balancers().iter().any(|other| other.record_id() == Some(id));
    let object = SERVICES.object(&shared.settings.namespace, name);
    let found = shared.cache.read().cluster.services.get(&object).map(|service| service.meta.clone());
    match found.filter(|service| is_deleted_when_empty && !is_in_use && service.annotations.values().any(|it| it == id))
    {
        Some(service) => writer.delete(&SERVICES, &service).await,
        None => Ok(()),
    }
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
