//! What only the cloud and a claim's Services can tell of it.

use berth_actors::model::{ListenerKey, ObjectRef};

use super::claim::{due, warnings};
use super::due::Due;
use crate::api::{Endpoint, Mode, Problem};
use crate::capabilities::attachment::Attachment;
use crate::capabilities::instance::outage;
use crate::reconcile::objects::Reader;
use crate::reconcile::report::Report;
use crate::reconcile::status::{Env, PENDING};

/// Corrects what the log says of a claim.
pub fn qualify(env: &Env, claim: &ObjectRef, target: &ObjectRef, report: &mut Report) {
    let attachments: Vec<_> = report.balancers.iter().filter_map(Attachment::of).collect();
    if !attachments.is_empty() {
        env.shared.read(|reader| {
            let problem = service_problem(env, reader, claim, target, report);
            report.endpoints.retain(|endpoint| is_carried(reader, claim, target, &attachments, endpoint));
            let problem = problem.or_else(|| report.endpoints.is_empty().then(|| unwritten(env, claim)));
            let problem = problem.or_else(|| unserved_companion(reader, claim, target, &attachments));
            add_problem(report, problem);
            report.warnings.extend(warnings(reader, claim, target, report));
        });
    }
    add_problem(report, outage_problem(report));
}

/// A problem that the claim already has comes first, unless it only says that work is under way.
fn add_problem(report: &mut Report, problem: Option<Problem>) {
    let Some(problem) = problem else { return };
    if report.ready.is_ok() || report.is_pending() && problem.reason != PENDING {
        report.ready = Err(problem);
    }
}

/// Why the claim's Services are not yet as its grants say.
fn service_problem(
    env: &Env,
    reader: &Reader,
    claim: &ObjectRef,
    target: &ObjectRef,
    report: &Report,
) -> Option<Problem> {
    if reader.services().get(target).is_none() {
        return Some(Problem::new("TargetNotFound", format!("{target} does not exist")));
    }
    match due(env, reader, claim, target, report) {
        Ok(None) => None,
        Ok(Some(Due::Wait { cause, .. })) => Some(Problem::new(PENDING, cause)),
        Ok(Some(Due::AwaitFinalizer(_, finalizer))) => {
            Some(Problem::new(PENDING, format!("it waits for the cloud's controller to remove {finalizer}")))
        }
        Ok(Some(_)) => Some(unwritten(env, claim)),
        Err(problem) => Some(problem),
    }
}

/// The listeners went with a companion that was deleted, and the log may not show that yet. So one that Berth has
/// made again counts only when the cloud's controller has given it an address.
fn unserved_companion(
    reader: &Reader,
    claim: &ObjectRef,
    target: &ObjectRef,
    attachments: &[Attachment],
) -> Option<Problem> {
    // The `fake` driver has no addresses, and no controller.
    let newest = attachments.first().filter(|it| it.mode == Mode::Delegate && it.balancer.address.is_some())?;
    let companion = newest.carrier(claim, target, |name| reader.services().get(name))?;
    let mut confirmed = newest.balancer.listeners_of(claim).filter_map(|(_, held)| held.grant.serving);
    let is_made_again = confirmed.any(|since| since < companion.meta.created);
    let message = format!("the cloud's controller has yet to serve {}", companion.meta.object);
    (is_made_again && companion.get()?.ingress.is_empty()).then(|| Problem::new(PENDING, message))
}

fn unwritten(env: &Env, claim: &ObjectRef) -> Problem {
    let refusal = env.memory.refusals.lock().get(claim).cloned();
    refusal.unwrap_or_else(|| Problem::new(PENDING, "its LoadBalancer Service has yet to be written"))
}

/// Whether a Service carries the endpoint, or its balancer needs none to.
fn is_carried(
    reader: &Reader,
    claim: &ObjectRef,
    target: &ObjectRef,
    attachments: &[Attachment],
    endpoint: &Endpoint,
) -> bool {
    let Some(attachment) = attachments.iter().find(|it| *it.balancer.name == endpoint.balancer) else { return true };
    let Some(carrier) = attachment.carrier(claim, target, |name| reader.services().get(name)) else { return false };
    let Ok(protocol) = endpoint.protocol.parse() else { return false };
    attachment.is_carried_by(carrier, &ListenerKey::new(endpoint.external_port, protocol))
}

/// In any mode, a claim is not served if the cloud has stopped every balancer that it has endpoints on.
fn outage_problem(report: &Report) -> Option<Problem> {
    let mut serving = report.balancers.iter().filter(|it| report.endpoints.iter().any(|on| on.balancer == *it.name));
    let first = serving.next()?;
    let cause = outage(first)?;
    if serving.any(|other| outage(other).is_none()) {
        return None;
    }
    Some(Problem::new("BalancerOutOfService", format!("{}: {cause}", first.name)))
}
