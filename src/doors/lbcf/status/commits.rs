//! The jobs and Events that follow from what the log records.

use berth_actors::model::balancer::{BackendKey, FailureKind, Op};
use berth_actors::model::{Attributes, Balancer, BalancerEvent as E, Event, ObjectRef};
use berth_actors::{Commit, State};
use serde_json::json;

use super::{events, jobs};
use crate::doors::lbcf::memory::{BALANCER_RETAINED, PendingEvent};
use crate::doors::lbcf::names;
use crate::doors::lbcf::served::Lbcf;
use crate::reconcile::status::{Env, Queue, Task};

pub fn on_start(lbcf: &Lbcf, env: &Env) {
    if let Some(data_dir) = &env.shared.settings.data_dir {
        lbcf.memory.written.import(data_dir, || possible_records(lbcf, env));
    }
    // A record may have gone while no Berth ran, and its mark must go too.
    lbcf.memory.written.all().iter().for_each(|record| env.queue.add(Task::Record, record));
    for balancer in env.shared.view.balancers().iter().filter(|balancer| lbcf.object_of(&balancer.name).is_some()) {
        touch_all(lbcf, &env.queue, balancer);
    }
}

/// Those that exist, and those that the log's backends would have.
fn possible_records(lbcf: &Lbcf, env: &Env) -> Vec<ObjectRef> {
    let cache = env.shared.cache.read();
    let mut records: Vec<_> =
        cache.cluster.part(lbcf.tables()).records.iter().map(|it| it.meta.object.clone()).collect();
    for balancer in env.shared.view.balancers().iter().filter(|balancer| lbcf.object_of(&balancer.name).is_some()) {
        let backends = balancer.backends(None).into_iter().flat_map(|backends| backends.all());
        records.extend(backends.map(|(key, _)| lbcf.record_of(&balancer.name, key)));
    }
    records
}

pub fn on_commit(lbcf: &Lbcf, queue: &Queue, commit: &Commit) {
    let State::Balancer(balancer) = &commit.state else { return };
    let Some(object) = lbcf.object_of(&balancer.name) else { return };
    // Without entries, it follows a rebuild, and anything may have been missed.
    let mut is_structural = commit.entries.is_empty();
    for entry in &commit.entries {
        let Event::Balancer(_, event) = &entry.event else { continue };
        is_structural |= !event.is_about_backends();
        let about = match event.backend() {
            Some(key) => touch(lbcf, queue, balancer, key),
            None => object.clone(),
        };
        touch_listed(lbcf, queue, balancer, event);
        if let Some(told) = cluster_event(lbcf, &about, event) {
            events::add(lbcf, queue, &about, told);
        }
        if let E::LetGo { handle: Some(info), .. } = event {
            announce_departure(lbcf, queue, balancer, info);
        }
    }
    if !is_structural {
        return;
    }
    jobs::add(lbcf, queue, &object);
    touch_all(lbcf, queue, balancer);
    if balancer.spec.retire.is_some() || commit.entries.is_empty() {
        // Backends can go with their balancer, without an event of their own.
        for (record, backends) in lbcf.memory.backends.lock().iter() {
            for backend in backends.iter().filter(|backend| backend.balancer == balancer.name) {
                queue.add(Task::Record, record);
                queue.add(Task::Claim, &backend.key.claim);
            }
        }
    }
}

/// A balancer that is left running goes on costing money. Its object is gone, so its driver's gets the Event.
fn announce_departure(lbcf: &Lbcf, queue: &Queue, balancer: &Balancer, info: &Attributes) {
    let message = format!("{} is no longer managed, and is left running: {}", balancer.name, json!(info));
    tracing::warn!("{message}");
    if let Some(driver) = names::driver_of(&balancer.spec) {
        events::add(lbcf, queue, &driver, PendingEvent::warning(BALANCER_RETAINED, message));
    }
}

/// Queues the jobs for a backend's record and owner, and returns the record.
fn touch(lbcf: &Lbcf, queue: &Queue, balancer: &Balancer, key: &BackendKey) -> ObjectRef {
    let record = lbcf.record_of(&balancer.name, key);
    lbcf.memory.note_backend(&record, &balancer.name, key, false);
    queue.add(Task::Record, &record);
    queue.add(Task::Claim, &key.claim);
    record
}

fn touch_all(lbcf: &Lbcf, queue: &Queue, balancer: &Balancer) {
    for (key, _) in balancer.backends(None).into_iter().flat_map(|backends| backends.all()) {
        touch(lbcf, queue, balancer, key);
    }
}

/// For the events that are about several backends.
fn touch_listed(lbcf: &Lbcf, queue: &Queue, balancer: &Balancer, event: &E) {
    match event {
        E::BackendsChanged { claim, joined, left, .. } => {
            for target in joined.iter().map(|(target, _)| target).chain(left) {
                touch(lbcf, queue, balancer, &BackendKey { claim: claim.clone(), target: target.clone() });
            }
        }
        E::BackendsAdopted { backends, .. } => {
            for backend in backends {
                touch(lbcf, queue, balancer, &backend.key);
            }
        }
        _ => {}
    }
}

/// The Event that LBCF would write on the object `about`.
fn cluster_event(lbcf: &Lbcf, about: &ObjectRef, event: &E) -> Option<PendingEvent> {
    let success = |reason| {
        let message = lbcf.memory.success_messages.lock().get(about).cloned().unwrap_or_default();
        Some(PendingEvent::normal(reason, format!("msg: {message}")))
    };
    match event {
        E::Created { .. } => success("SuccCreateLoadBalancer"),
        E::Updated { .. } => success("SuccEnsureLoadBalancer"),
        E::BackendRegistered { .. } => success("SuccEnsureBackend"),
        E::BackendResolved { address, .. } => {
            Some(PendingEvent::normal("SuccGenerateAddr", format!("addr: {address}")))
        }
        E::DriverFailed { op, kind, message, .. } => Some(PendingEvent {
            is_warning: *kind != FailureKind::Running,
            reason: failure_reason(op, *kind),
            message: format!("msg: {message}"),
        }),
        _ => None,
    }
}

fn failure_reason(op: &Op, kind: FailureKind) -> String {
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
