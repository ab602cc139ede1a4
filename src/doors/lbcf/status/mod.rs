//! What is written back to LBCF's objects, and when.

mod balancer;
mod group;
mod judge;
mod record;

use std::sync::Arc;
use std::time::Instant;

use berth_actors::model::balancer::{BackendKey, Failure, FailureKind, Op};
use berth_actors::model::{Balancer, BalancerEvent as E, Event, ObjectRef};
use berth_actors::{Commit, State};
pub use record::{abandon, is_forced};

use super::{BINDS, Lbcf};
use crate::api::Condition;
use crate::cluster::{ApiError, Meta, Resource};
use crate::doors::lbcf::Metrics;
use crate::reconcile::metrics::labels;
use crate::reconcile::status::{ClusterEvent, Env, Queue, Task, Writer};

pub fn add(door: &Lbcf, queue: &Queue, object: &ObjectRef) {
    match door.resource_of(object) {
        Some(resource) if resource == door.records => queue.add(Task::Record, object),
        // The driver waits for its finalizer.
        Some(resource) if resource == door.balancers => queue.add(Task::Balancer, object),
        Some(_) => queue.add(Task::Claim, object),
        None => {}
    }
}

pub async fn write(door: &Arc<Lbcf>, writer: &mut Writer<'_>, task: Task, object: &ObjectRef) -> Result<(), ApiError> {
    let (env, started) = (writer.env, Instant::now());
    let Some(resource) = door.resource_of(object) else { return Ok(()) };
    if door.env.get().is_none() {
        env.queue.add(task, object);
        return Ok(());
    }
    let working = Metrics::of(env).working.get_or_create(&labels([("key_kind", resource.kind)])).clone();
    working.inc();
    let outcome = match task {
        Task::Record if resource == door.records => record::write(door, writer, object).await,
        Task::Record => {
            let meta = {
                let cache = env.shared.cache.read();
                let tables = cache.cluster.part(door.tables());
                tables.owner(object).or_else(|| Some(&tables.balancers.get(object)?.meta)).cloned()
            };
            announce(door, writer, resource, object, meta.as_deref()).await;
            Ok(())
        }
        Task::Target => {
            judge::consult(door, writer, object);
            Ok(())
        }
        Task::Balancer => balancer::write(door, writer, object).await,
        _ if resource == door.groups => group::write(door, writer, object).await,
        _ if resource == door.drivers => balancer::write_driver(door, writer, object).await,
        _ if *resource == BINDS => balancer::write_bind(door, writer, object).await,
        _ => Ok(()),
    };
    working.dec();
    Metrics::of(env)
        .processing
        .get_or_create(&labels([("crd", resource.kind)]))
        .observe(started.elapsed().as_secs_f64());
    outcome
}

/// Writes the Events that wait for an object, or drops them if it is gone.
async fn announce(door: &Lbcf, writer: &mut Writer<'_>, resource: &Resource, object: &ObjectRef, meta: Option<&Meta>) {
    for (reason, message) in door.memory.take_news(object) {
        let is_warning = !["Succ", "Running", "DeleteAll"].iter().any(|start| reason.starts_with(start));
        let notice = ClusterEvent { is_warning, reason: &reason, message: &message, source: "lbcf-controller" };
        if let Some(meta) = meta {
            writer.event(resource, meta, notice).await;
        }
    }
}

fn tell(door: &Lbcf, queue: &Queue, object: &ObjectRef, reason: &str, text: String) {
    door.memory.tell(object, reason, text);
    queue.add(Task::Record, object);
}

/// A condition that holds, with the message that the driver gave for it.
fn success(kind: &str, said: &Option<String>, old: &[Condition]) -> Condition {
    let old = Condition::find(old, kind).filter(|old| old.holds()).map(|old| old.message.clone());
    Condition::new(
        kind,
        true,
        "",
        said.clone().filter(|_| kind != "Created" || old.is_none()).or(old).unwrap_or_default(),
    )
}

fn setback(kind: &str, trouble: &Failure) -> Condition {
    Condition::new(
        kind,
        false,
        if trouble.is_running() { "OperationInProgress" } else { "OperationFailed" },
        &trouble.message,
    )
}

fn event_reason(op: &Op, kind: FailureKind) -> String {
    let outcome = match kind {
        FailureKind::Running => "Running",
        FailureKind::UnknownStatus => "Invalid",
        _ => "Failed",
    };
    let step = match op {
        Op::CreateBalancer => "CreateLoadBalancer",
        Op::DeleteBalancer => "DeleteLoadBalancer",
        Op::Resolve(..) => "GenerateAddr",
        Op::Register(..) => "EnsureBackend",
        Op::Deregister(..) => "Deregister",
        _ => "EnsureLoadBalancer",
    };
    format!("{outcome}{step}")
}

fn touch(door: &Lbcf, queue: &Queue, balancer: &Balancer, key: &BackendKey) -> ObjectRef {
    let record = door.record_of(&balancer.name, key);
    door.memory.link(&record, &balancer.name, key, false);
    queue.add(Task::Record, &record);
    queue.add(Task::Claim, &key.claim);
    record
}

fn touch_all(door: &Lbcf, queue: &Queue, balancer: &Balancer) {
    for (key, _) in balancer.backends(None).into_iter().flat_map(|backends| backends.all()) {
        touch(door, queue, balancer, key);
    }
}

pub fn on_start(door: &Lbcf, env: &Env) {
    for balancer in env.shared.view.balancers().iter().filter(|balancer| door.object_of(&balancer.name).is_some()) {
        touch_all(door, &env.queue, balancer);
    }
}

pub fn on_commit(door: &Lbcf, queue: &Queue, commit: &Commit) {
    let State::Balancer(balancer) = &commit.state else { return };
    let Some(object) = door.object_of(&balancer.name) else { return };
    let touch = |key: &BackendKey| touch(door, queue, balancer, key);
    let succeeded = |object: &ObjectRef, reason| {
        let said = door.memory.said.lock().get(object).cloned().unwrap_or_default();
        tell(door, queue, object, reason, format!("msg: {said}"));
    };
    // Without entries, it follows a rebuild, and anything may have been missed.
    let mut is_structural = commit.entries.is_empty();
    for entry in &commit.entries {
        let Event::Balancer(_, event) = &entry.event else { continue };
        is_structural |= !event.is_about_backends();
        let about = event.backend().map_or_else(|| object.clone(), touch);
        match event {
            E::BackendsChanged { claim, joined, left, .. } => {
                for target in joined.iter().map(|(target, _)| target).chain(left) {
                    touch(&BackendKey { claim: claim.clone(), target: target.clone() });
                }
            }
            E::BackendsAdopted { backends, .. } => {
                for backend in backends {
                    touch(&backend.key);
                }
            }
            E::Created { .. } => succeeded(&about, "SuccCreateLoadBalancer"),
            E::Updated { .. } => succeeded(&about, "SuccEnsureLoadBalancer"),
            E::BackendRegistered { .. } => succeeded(&about, "SuccEnsureBackend"),
            E::BackendResolved { address, .. } => {
                tell(door, queue, &about, "SuccGenerateAddr", format!("addr: {address}"))
            }
            E::DriverFailed { op, kind, message, .. } => {
                tell(door, queue, &about, &event_reason(op, *kind), format!("msg: {message}"));
            }
            _ => {}
        }
    }
    if !is_structural {
        return;
    }
    add(door, queue, &object);
    touch_all(door, queue, balancer);
    if balancer.spec.retire.is_some() || commit.entries.is_empty() {
        // Holders can go with their balancer, without an event of their own.
        for (record, slots) in door.memory.slots.lock().iter() {
            for slot in slots.iter().filter(|slot| slot.balancer == balancer.name) {
                queue.add(Task::Record, record);
                queue.add(Task::Claim, &slot.key.claim);
            }
        }
    }
}
