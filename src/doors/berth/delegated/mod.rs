//! The modes `Delegate` and `InPlace`, where the cloud's own controller makes the listeners.
//!
//! The model knows no mode. The `delegated` driver answers its calls about listeners, and checks that
//! the cloud's controller does its part. A status job here writes the `LoadBalancer` Service that
//! carries the granted ports: a `companion`, or the user's own, which is rewritten `in_place` and
//! later has to `detach`.

mod admit;
mod companion;
mod detach;
mod in_place;
mod original;
mod repair;
mod write;

use std::sync::Arc;
use std::time::Duration;

pub use admit::{admit, is_selectable};
use berth_actors::model::{Balancer, BalancerEvent, Event, ListenerKey, Name, ObjectRef};
use berth_actors::{Commit, State};
use in_place::Rewrite;
pub use original::original_ports;
use serde_json::Value;
pub(super) use write::write;

use super::claim::Intent;
use crate::api::{Condition, Mode, Problem};
use crate::capabilities::attachment::Attachment;
use crate::capabilities::instance::outage;
use crate::cluster::{Change, Meta};
use crate::reconcile::report::Report;
use crate::reconcile::sources::Reader;
use crate::reconcile::status::{Env, PENDING, Queue, Task};

/// Written by Berth on a Service that carries granted ports: the claim that they belong to.
pub const CLAIM_ANNOTATION: &str = "berth.dev/claim";
/// On a pool: its selector takes only the Services that enforce-shared-lb would.
pub const COMPATIBILITY_ANNOTATION: &str = "berth.dev/enforce-shared-lb";
/// On a Service or a pool: `Cluster` or `Local`.
const POLICY_ANNOTATION: &str = "berth.dev/external-traffic-policy";
const NODE_PORT: &str = "NodePort";
const CLUSTER_IP: &str = "ClusterIP";

/// The next step for a Service.
enum Due {
    Create(ObjectRef, Value),
    Patch(Arc<Meta>, Value),
    PatchAndWarn {
        meta: Arc<Meta>,
        patch: Value,
        reason: &'static str,
        warning: String,
    },
    Delete(Arc<Meta>),
    /// Give up the claim's old seat, since its Service cannot serve from this balancer as well.
    FinishMove(Name),
    AwaitFinalizer(Arc<Meta>, String),
    Wait {
        cause: String,
        at_most: Option<Duration>,
    },
}

/// Annotations are a tenant's to edit, so this can name nothing outside its own namespace.
fn carried_claim(meta: &Meta) -> Option<ObjectRef> {
    ObjectRef::parse(meta.annotation(CLAIM_ANNOTATION)?).filter(|claim| claim.namespace() == meta.namespace())
}

fn traffic_policy(meta: &Meta) -> Result<Option<&'static str>, Problem> {
    let Some(given) = meta.annotation(POLICY_ANNOTATION) else { return Ok(None) };
    let known = ["Cluster", "Local"].into_iter().find(|known| known.eq_ignore_ascii_case(given.trim()));
    let message = || format!("{POLICY_ANNOTATION} is {given:?}, but must be Cluster or Local");
    known.map(Some).ok_or_else(|| Problem::new("InvalidAnnotation", message()))
}

/// The `externalTrafficPolicy` that a Service asks for, or else its pool.
fn chosen_policy(reader: &Reader, attachment: &Attachment, service: &Meta) -> Result<Option<&'static str>, Problem> {
    if let Ok(Some(own)) = traffic_policy(service) {
        return Ok(Some(own));
    }
    let Some(pool) = attachment.balancer.spec.pool().and_then(|pool| reader.pools().named("", pool)) else {
        return Ok(None);
    };
    let on_pool = |it: Problem| Problem::new("InvalidPool", format!("pool {}: {}", pool.meta.name(), it.message));
    traffic_policy(&pool.meta).map_err(on_pool)
}

/// Whether a grant is about to be confirmed, so that a write now would soon be followed by another.
fn is_changing(balancer: &Balancer, claim: &ObjectRef) -> bool {
    balancer.listeners_of(claim).any(|(_, held)| held.grant.serving.is_none() && held.failure.is_none())
}

/// The claim's balancers of this mode, the newest first.
fn seats(report: &Report, mode: Mode) -> Vec<Attachment> {
    report.balancers.iter().filter_map(Attachment::of).filter(|attachment| attachment.mode == mode).collect()
}

/// The next step that would bring the claim's Services up to its grants.
fn due(
    env: &Env,
    reader: &Reader,
    claim: &ObjectRef,
    intent: &Intent,
    report: &Report,
) -> Result<Option<Due>, Problem> {
    for attachment in seats(report, Mode::Delegate) {
        if let Some(due) = companion::due(reader, claim, &intent.target, &attachment)? {
            return Ok(Some(due));
        }
    }
    let Some(rewrite) = Rewrite::of(reader, claim, &intent.target) else { return Ok(None) };
    rewrite.due(&seats(report, Mode::InPlace), report, env.move_grace)
}

fn warnings(reader: &Reader, claim: &ObjectRef, intent: &Intent, report: &Report) -> Vec<Condition> {
    let rewrite = Rewrite::of(reader, claim, &intent.target);
    let mut warnings = rewrite.map(|rewrite| rewrite.warnings(&seats(report, Mode::InPlace))).unwrap_or_default();
    warnings.extend(seats(report, Mode::Delegate).first().and_then(|seat| companion::warning(claim, seat)));
    warnings.retain(|warning| Condition::find(&report.warnings, &warning.kind).is_none());
    warnings
}

/// In any mode, a claim is not served if the cloud has stopped every balancer that it has endpoints on.
fn outage_problem(report: &Report) -> Option<Problem> {
    let mut serving = report.balancers.iter().filter(|it| report.endpoints.iter().any(|on| on.balancer == *it.name));
    let first = serving.next()?;
    let cause = outage(first).filter(|_| serving.all(|other| outage(other).is_some()))?;
    Some(Problem::new("BalancerOutOfService", format!("{}: {cause}", first.name)))
}

/// Corrects a report by what only the cloud and the claim's Services can tell.
pub(super) fn qualify(env: &Env, claim: &ObjectRef, intent: &Intent, report: Report) -> Report {
    let mut report = keep_carried(env, claim, intent, report);
    report.ready = report.ready.clone().and(outage_problem(&report).map_or(Ok(()), Err));
    report
}

/// Takes out of a report whatever no Service carries yet.
fn keep_carried(env: &Env, claim: &ObjectRef, intent: &Intent, mut report: Report) -> Report {
    let attachments: Vec<_> = report.balancers.iter().filter_map(Attachment::of).collect();
    if attachments.is_empty() {
        return report;
    }
    env.shared.read(|reader| {
        let unwritten = || {
            let refusal = env.memory.refusals.lock().get(claim).cloned();
            refusal.unwrap_or_else(|| Problem::new(PENDING, "its LoadBalancer Service has yet to be written"))
        };
        let problem = match due(env, reader, claim, intent, &report) {
            _ if reader.services().get(&intent.target).is_none() => {
                Some(Problem::new("TargetNotFound", format!("{} does not exist", intent.target)))
            }
            Ok(Some(Due::Wait { cause, .. })) => Some(Problem::new(PENDING, cause)),
            Ok(Some(Due::AwaitFinalizer(_, finalizer))) => {
                Some(Problem::new(PENDING, format!("it waits for the cloud's controller to remove {finalizer}")))
            }
            Ok(due) => due.map(|_| unwritten()),
            Err(problem) => Some(problem),
        };
        report.endpoints.retain(|endpoint| {
            let Some(attachment) = attachments.iter().find(|it| *it.balancer.name == endpoint.balancer) else {
                return true;
            };
            let carrier = attachment.carrier(claim, &intent.target, |name| reader.services().get(name));
            let key = endpoint.protocol.parse().map(|protocol| ListenerKey::new(endpoint.external_port, protocol));
            carrier.zip(key.ok()).is_some_and(|(carrier, key)| attachment.is_carried_by(carrier, &key))
        });
        let problem = problem.or_else(|| report.endpoints.is_empty().then(unwritten));
        report.ready = report.ready.clone().and(problem.map_or(Ok(()), Err));
        report.warnings.extend(warnings(reader, claim, intent, &report));
    });
    report
}

pub(super) fn on_change(queue: &Queue, change: &Change) {
    for claim in change.old.iter().chain(&change.new).filter_map(|meta| carried_claim(meta)) {
        queue.add(Task::Target, &change.object);
        super::status::add_claim(queue, &claim);
    }
}

/// A released port's claim may be gone, so its Service gets a job of its own: at the release, and once the port is free.
pub(super) fn on_commit(queue: &Queue, commit: &Commit) {
    let State::Balancer(balancer) = &commit.state else { return };
    let (mut owners, mut has_released) = (Vec::new(), commit.entries.is_empty());
    for entry in &commit.entries {
        match &entry.event {
            Event::Balancer(_, BalancerEvent::PortReleasing { .. }) => has_released = true,
            Event::Balancer(_, BalancerEvent::TenureEnded { tenure }) => owners.push(&tenure.owner),
            _ => {}
        }
    }
    if has_released {
        owners.extend(balancer.listeners.values().filter(|held| !held.is_live()).map(|held| &held.grant.owner));
    }
    let Some(attachment) = owners.first().and_then(|_| Attachment::of(balancer)) else { return };
    for owner in owners {
        match attachment.mode {
            Mode::Delegate => {
                attachment.companion_names(&owner.claim).iter().for_each(|it| queue.add(Task::Target, it))
            }
            _ => queue.add(Task::Target, owner.target.as_ref().unwrap_or(&owner.claim)),
        }
    }
}
