//! The modes `Delegate` and `InPlace`, where the cloud's own controller makes the listeners.
//!
//! The model knows no mode. Its calls about listeners are answered by [`Delegating`], and a status
//! job then writes the `LoadBalancer` Service that carries the granted ports: a `companion`, or the
//! user's own, rewritten `in_place`.

mod admit;
mod attachment;
mod companion;
mod driver;
mod in_place;
mod original;

use std::sync::Arc;

pub use admit::{admit, is_selectable};
use attachment::Attachment;
use berth_actors::model::{Balancer, BalancerEvent, Event, ListenerKey, ObjectRef};
use berth_actors::{Commit, State};
pub use driver::Delegating;
pub use original::original_ports;
use serde_json::Value;

use super::claim::{self, Intent};
use crate::api::{Mode, Problem};
use crate::cluster::{ApiError, Change, Meta, SERVICES};
use crate::reconcile::report::Report;
use crate::reconcile::sources::Reader;
use crate::reconcile::status::{Env, PENDING, Queue, Task, Writer};

/// Written by Berth on a Service that carries granted ports: the claim that they belong to.
pub const CLAIM_ANNOTATION: &str = "berth.dev/claim";
/// On a pool: its selector takes only the Services that enforce-shared-lb would.
pub const COMPATIBILITY_ANNOTATION: &str = "berth.dev/enforce-shared-lb";
/// On a Service: `Cluster` or `Local`.
const POLICY_ANNOTATION: &str = "berth.dev/external-traffic-policy";
/// The setting that remembers a pinned `targetPort`; 0 stands for the granted number.
const PINNED_TARGET: &str = "pinnedTargetPort";
pub const LOAD_BALANCER: &str = "LoadBalancer";

/// A write that a Service is due.
enum Due {
    Create(ObjectRef, Value),
    Patch(Arc<Meta>, Value),
    Delete(Arc<Meta>),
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

/// Whether a grant is about to be confirmed, so that a write now would soon be followed by another.
fn is_changing(balancer: &Balancer, claim: &ObjectRef) -> bool {
    balancer.listeners_of(claim).any(|(_, held)| held.grant.handle.is_none() && held.trouble.is_none())
}

/// The next write that would bring the claim's Services up to its grants.
fn due(reader: &Reader, claim: &ObjectRef, intent: &Intent, report: &Report) -> Result<Option<Due>, Problem> {
    let attachments: Vec<_> = report.balancers.iter().filter_map(Attachment::of).collect();
    for attachment in attachments.iter().filter(|attachment| attachment.mode == Mode::Delegate) {
        if let Some(due) = companion::due(reader, claim, &intent.target, attachment)? {
            return Ok(Some(due));
        }
    }
    let mut in_place = attachments.iter().filter(|attachment| attachment.mode == Mode::InPlace);
    let rewrite = in_place.find_map(|attachment| in_place::rewrite(reader, claim, &intent.target, attachment, report));
    Ok(rewrite.flatten())
}

/// Writes what is due for a claim, or for a Service that no longer has one. Returns whether it wrote;
/// the watch event then brings the job back.
pub(super) async fn write(writer: &mut Writer<'_>, object: &ObjectRef) -> Result<bool, ApiError> {
    let env = writer.env;
    let due = env.shared.read(|reader| {
        let service = reader.services().get(object);
        let leftover = service.and_then(|it| companion::leftover(reader, it).or_else(|| in_place::restore(reader, it)));
        leftover.or_else(|| {
            let intent = claim::intent(reader, object)?;
            let asked = intent.request.as_deref().map(|request| (intent.spec.pool.as_str(), request));
            due(reader, object, &intent, &Report::of(&env.shared.view, object, asked)).ok()?
        })
    });
    let written = match due {
        None => Ok(false),
        Some(Due::Create(service, body)) => writer.create(&SERVICES, &service, body).await.map(|_| true),
        Some(Due::Patch(meta, patch)) => writer.patch(&SERVICES, &meta, patch).await.map(|_| true),
        Some(Due::Delete(meta)) => writer.delete(&SERVICES, &meta).await.map(|()| true),
    };
    match &written {
        Ok(_) => drop(env.memory.refusals.lock().remove(object)),
        Err(error) if error.code == 0 || error.is_conflict() => {}
        Err(error) => {
            let message = format!("the API server refuses its LoadBalancer Service: {error}");
            env.memory.refusals.lock().insert(object.clone(), Problem::new("ServiceRefused", message));
            env.queue.add(Task::Claim, object);
        }
    }
    written
}

/// Takes out of a report whatever no Service carries yet.
pub(super) fn qualify(env: &Env, claim: &ObjectRef, intent: &Intent, mut report: Report) -> Report {
    let attachments: Vec<_> = report.balancers.iter().filter_map(Attachment::of).collect();
    if attachments.is_empty() {
        return report;
    }
    env.shared.read(|reader| {
        let unwritten = || {
            let refusal = env.memory.refusals.lock().get(claim).cloned();
            refusal.unwrap_or_else(|| Problem::new(PENDING, "its LoadBalancer Service has yet to be written"))
        };
        let problem = match due(reader, claim, intent, &report) {
            _ if reader.services().get(&intent.target).is_none() => {
                Some(Problem::new("TargetNotFound", format!("{} does not exist", intent.target)))
            }
            Ok(due) => due.map(|_| unwritten()),
            Err(problem) => Some(problem),
        };
        report.endpoints.retain(|endpoint| {
            let Some(attachment) = attachments.iter().find(|it| *it.balancer.name == endpoint.balancer) else {
                return true;
            };
            let carrier = reader.services().get(&attachment.carrier(claim, &intent.target));
            let key = endpoint.protocol.parse().map(|protocol| ListenerKey::new(endpoint.external_port, protocol));
            carrier.zip(key.ok()).is_some_and(|(carrier, key)| attachment.is_carried_by(carrier, &key))
        });
        let problem = problem.or_else(|| report.endpoints.is_empty().then(unwritten));
        report.ready = report.ready.clone().and(problem.map_or(Ok(()), Err));
    });
    report
}

pub(super) fn on_change(queue: &Queue, change: &Change) {
    for claim in change.old.iter().chain(&change.new).filter_map(|meta| carried_claim(meta)) {
        queue.add(Task::Target, &change.object);
        super::status::add_claim(queue, &claim);
    }
}

/// A released port's claim may be gone, so its Service gets a job of its own.
pub(super) fn on_commit(queue: &Queue, commit: &Commit) {
    let State::Balancer(balancer) = &commit.state else { return };
    let is_release = |event: &Event| matches!(event, Event::Balancer(_, BalancerEvent::PortReleasing { .. }));
    let has_released = commit.entries.is_empty() || commit.entries.iter().any(|entry| is_release(&entry.event));
    let Some(attachment) = has_released.then(|| Attachment::of(balancer)).flatten() else { return };
    for owner in balancer.listeners.values().filter(|held| !held.is_live()).map(|held| &held.grant.owner) {
        queue.add(Task::Target, &attachment.carrier(&owner.claim, owner.target.as_ref().unwrap_or(&owner.claim)));
    }
}
