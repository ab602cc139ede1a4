//! The status job that takes a Service's next step.

use std::time::Duration;

use berth_actors::model::{BalancerEvent, Event, Name, ObjectRef, SystemEvent};
use berth_actors::{Commit, Desired, State};

use super::annotations::carried_claim;
use super::due::Due;
use super::{claim, companion, detach};
use crate::api::{Mode, Problem};
use crate::capabilities::attachment::Attachment;
use crate::capabilities::delegated::{ServiceWrite, patience};
use crate::cluster::{ApiError, Meta, SERVICES};
use crate::doors::berth::desired::DesiredPortClaim;
use crate::reconcile::objects::{Cache, Reader};
use crate::reconcile::report::Report;
use crate::reconcile::status::{ClusterEvent, Env, Queue, Task, Writer};

/// The claim's own job may take the word back before the move has ended.
const REPEAT_MOVE_AFTER: Duration = Duration::from_secs(1);

struct Plan {
    due: Due,
    effect: ServiceWrite,
}

fn plan(env: &Env, cache: &Cache, reader: &Reader, object: &ObjectRef) -> Option<Plan> {
    let service = reader.services().get(object);
    let leaving = service.and_then(|it| companion::leftover(reader, it).or_else(|| detach::due(reader, it)));
    let (due, balancers) = match leaving {
        Some(due) => (due, Vec::new()),
        None => due_for_claim(env, cache, reader, object)?,
    };
    let trespassed = match &due {
        Due::Patch(meta, _) | Due::Delete(meta) => trespassed_by(reader, meta).unwrap_or_default(),
        _ => Vec::new(),
    };
    Some(Plan { due, effect: ServiceWrite { balancers, trespassed } })
}

/// The next step for a claim, and the balancers that it concerns.
fn due_for_claim(env: &Env, cache: &Cache, reader: &Reader, object: &ObjectRef) -> Option<(Due, Vec<Name>)> {
    // Most claims have nothing to do with these modes, and a report is costly.
    if !reader.reservations(object).iter().any(|(balancer, _)| Attachment::of(balancer).is_some()) {
        return None;
    }
    let desired = DesiredPortClaim::of(cache, object)?;
    let report = Report::of(&env.shared, object, desired.first_request());
    let due = claim::due(env, reader, object, &desired.target, &report).ok()??;
    let attachments = report.balancers.iter().filter_map(Attachment::of);
    Some((due, attachments.map(|it| it.balancer.name.clone()).collect()))
}

fn trespassed_by(reader: &Reader, meta: &Meta) -> Option<Vec<(Name, String)>> {
    let service = reader.services().get(&meta.object)?;
    let claim = carried_claim(meta)?;
    let own = reader.recorded_balancers(|it| it.listeners.values().any(|held| held.grant.owner.claim == claim));
    let mut trespassed = Vec::new();
    for attachment in own.iter().filter_map(Attachment::of) {
        let grants = attachment.trespassed_by(service, &claim);
        trespassed.extend(grants.map(|grant| (attachment.balancer.name.clone(), grant.id.clone())));
    }
    Some(trespassed)
}

/// Writes what is due for a claim, or for a Service that no longer has one. Returns whether it wrote;
/// the watch event then brings the job back.
pub async fn write(writer: &mut Writer<'_>, object: &ObjectRef) -> Result<bool, ApiError> {
    let env = writer.env;
    let Some(plan) = env.shared.read_cache(|cache, reader| plan(env, cache, reader, object)) else {
        env.memory.refusals.lock().remove(object);
        return Ok(false);
    };
    let rewrite = plan.due.rewrite();
    let written = take(writer, object, plan.due).await;
    match &written {
        Ok(_) => {
            env.memory.refusals.lock().remove(object);
        }
        Err(error) if error.code.is_none() || error.is_conflict() => {}
        Err(error) => {
            let message = format!("the API server refuses its LoadBalancer Service: {error}");
            env.memory.refusals.lock().insert(object.clone(), Problem::new("ServiceRefused", message));
            env.queue.add(Task::Claim, object);
        }
    }
    if matches!(written, Ok(true)) {
        (env.note_service_write)(&plan.effect);
        env.engine.note(rewrite.map(|(service, rewrite)| SystemEvent::ServiceRewritten {
            claim: object.clone(),
            service,
            rewrite,
        }));
    }
    written
}

/// Returns whether it wrote.
async fn take(writer: &mut Writer<'_>, object: &ObjectRef, due: Due) -> Result<bool, ApiError> {
    match due {
        Due::Create(service, body) => writer.create(&SERVICES, &service, body).await.map(|_| true),
        Due::Patch(meta, patch) => writer.patch(&SERVICES, &meta, patch).await.map(|_| true),
        Due::PatchAndWarn { meta, patch, reason, warning } => {
            writer.patch(&SERVICES, &meta, patch).await?;
            writer.event(&SERVICES, &meta, ClusterEvent::warning(reason, &warning)).await;
            Ok(true)
        }
        Due::Delete(meta) => writer.delete(&SERVICES, &meta).await.map(|()| true),
        Due::FinishMove(balancer) => {
            writer.env.engine.set_desired(vec![Desired::Announced(object.clone(), [balancer].into())]);
            writer.run_again_after(REPEAT_MOVE_AFTER);
            Ok(false)
        }
        Due::AwaitFinalizer(meta, finalizer) => {
            let cause = format!("{finalizer} on {}", meta.uid);
            let patience = patience(writer.env.shared.settings.listener_grace);
            if writer.has_lasted(cause.clone(), patience) && writer.is_first(cause) {
                let message = format!(
                    "Berth waits for the cloud's controller to remove {finalizer}; if the cloud has no listener \
                     or instance for this Service any more, remove that finalizer by hand"
                );
                writer.event(&SERVICES, &meta, ClusterEvent::warning("CloudCleanupStuck", &message)).await;
            }
            Ok(false)
        }
        Due::Wait { at_most, .. } => {
            if let Some(wait) = at_most {
                writer.run_again_after(wait);
            }
            Ok(false)
        }
    }
}

/// A released port's claim may be gone, so its Service gets a job of its own: at the release, and once the port is free.
pub fn on_commit(queue: &Queue, commit: &Commit) {
    let State::Balancer(balancer) = &commit.state else { return };
    let mut owners = Vec::new();
    // A commit without entries follows a rebuild, and anything may have been missed.
    let mut has_released = commit.entries.is_empty();
    for entry in &commit.entries {
        match &entry.event {
            Event::Balancer(_, BalancerEvent::PortReleasing { .. }) => has_released = true,
            Event::Balancer(_, BalancerEvent::TenureEnded { tenure, .. }) => owners.push(&tenure.owner),
            _ => {}
        }
    }
    if has_released {
        owners.extend(balancer.listeners.values().filter(|held| !held.is_live()).map(|held| &held.grant.owner));
    }
    if owners.is_empty() {
        return;
    }
    let Some(attachment) = Attachment::of(balancer) else { return };
    for owner in owners {
        match attachment.mode {
            Mode::Delegate => {
                attachment.companion_names(&owner.claim).iter().for_each(|it| queue.add(Task::Target, it))
            }
            _ => queue.add(Task::Target, owner.target.as_ref().unwrap_or(&owner.claim)),
        }
    }
}
