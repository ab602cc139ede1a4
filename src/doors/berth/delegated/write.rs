//! The status job that takes a Service's next step.

use std::time::Duration;

use berth_actors::Desired;
use berth_actors::model::{Name, ObjectRef};

use super::{Due, carried_claim, companion, detach};
use crate::api::Problem;
use crate::capabilities::attachment::Attachment;
use crate::capabilities::delegated::{ServiceWrite, patience};
use crate::cluster::{ApiError, Meta, SERVICES};
use crate::doors::berth::claim;
use crate::reconcile::report::Report;
use crate::reconcile::sources::Reader;
use crate::reconcile::status::{ClusterEvent, Env, Task, Writer};

/// The claim's own job may take the word back before the move has ended.
const REPEAT_MOVE_AFTER: Duration = Duration::from_secs(1);

struct Plan {
    due: Due,
    effect: ServiceWrite,
}

fn plan(env: &Env, reader: &Reader, object: &ObjectRef) -> Option<Plan> {
    let service = reader.services().get(object);
    let (due, balancers) =
        match service.and_then(|it| companion::leftover(reader, it).or_else(|| detach::due(reader, it))) {
            Some(due) => (due, Vec::new()),
            None => {
                // Most claims have nothing to do with these modes, and an intent and a report are costly.
                reader.reservations(object).iter().find_map(|(balancer, _)| Attachment::of(balancer))?;
                let intent = claim::intent(reader, object)?;
                let asked = intent.request.as_deref().map(|request| (intent.spec.pool.as_str(), request));
                let report = Report::of(&env.shared.view, object, asked);
                let due = super::due(env, reader, object, &intent, &report).ok()??;
                (due, report.balancers.iter().filter_map(Attachment::of).map(|it| it.balancer.name.clone()).collect())
            }
        };
    let trespassed = match &due {
        Due::Patch(meta, _) | Due::Delete(meta) => trespassed_by(reader, meta).unwrap_or_default(),
        _ => Vec::new(),
    };
    Some(Plan { due, effect: ServiceWrite { balancers, trespassed } })
}

fn trespassed_by(reader: &Reader, meta: &Meta) -> Option<Vec<(Name, String)>> {
    let (service, claim) = (reader.services().get(&meta.object)?, carried_claim(meta)?);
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
    let Some(plan) = env.shared.read(|reader| plan(env, reader, object)) else {
        env.memory.refusals.lock().remove(object);
        return Ok(false);
    };
    let written = take(writer, object, plan.due).await;
    match &written {
        Ok(_) => drop(env.memory.refusals.lock().remove(object)),
        Err(error) if error.code == 0 || error.is_conflict() => {}
        Err(error) => {
            let message = format!("the API server refuses its LoadBalancer Service: {error}");
            env.memory.refusals.lock().insert(object.clone(), Problem::new("ServiceRefused", message));
            env.queue.add(Task::Claim, object);
        }
    }
    if matches!(written, Ok(true)) {
        (env.note_service_write)(&plan.effect);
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
            let situation = format!("{finalizer} on {}", meta.uid);
            let patience = patience(writer.env.shared.settings.listener_grace);
            if writer.has_lasted(situation.clone(), patience) && writer.is_first(situation) {
                let message = format!(
                    "Berth waits for the cloud's controller to remove {finalizer}; if the cloud has no listener \
                     or instance for this Service any more, remove that finalizer by hand"
                );
                writer.event(&SERVICES, &meta, ClusterEvent::warning("CloudCleanupStuck", &message)).await;
            }
            Ok(false)
        }
        Due::Wait { at_most, .. } => {
            at_most.into_iter().for_each(|wait| writer.run_again_after(wait));
            Ok(false)
        }
    }
}
