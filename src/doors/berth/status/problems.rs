//! What the conditions say is wrong, gathered for the console, `why`, `doctor` and the metrics.
//!
//! Nothing is judged here a second time, so none of those can disagree with `kubectl`.

use berth_actors::model::ObjectRef;

use super::backends::BACKENDS_AVAILABLE;
use super::claim::FLOWS_KEPT;
use super::ignored;
use crate::api::{Condition, parse_time};
use crate::cluster::{Cluster, Object, PortClaim};
use crate::doors::berth::claim::generated_for;
use crate::history::{LiveProblem, Severity};
use crate::reconcile::objects::Reader;
use crate::reconcile::status::PENDING;

/// The reasons that end when somebody else gives up a port.
const WAITS: [&str; 8] =
    ["PoolFull", "BalancerFull", "NamespaceLimit", "NoFreePort", "NoCommonPort", "PortTaken", "PortCooling", "InUse"];
/// While one of these is False, a port may not answer.
const VITAL: [&str; 4] = ["Ready", "DriverReachable", "BackendsRegistered", BACKENDS_AVAILABLE];

pub fn all(cluster: &Cluster, reader: &Reader) -> Vec<LiveProblem> {
    let mut problems = Vec::new();
    for pool in cluster.pools.iter() {
        let Some(status) = pool.get().and_then(|pool| pool.status.as_ref()) else { continue };
        problems.extend(found_in(
            &status.conditions,
            LiveProblem { pool: Some(pool.meta.name().into()), ..LiveProblem::default() },
        ));
    }
    for balancer in cluster.balancers.iter() {
        let Some(status) = balancer.get().and_then(|balancer| balancer.status.as_ref()) else { continue };
        let pool = Some(status.pool.as_str().into());
        let balancer = Some(balancer.meta.name().into());
        problems.extend(found_in(&status.conditions, LiveProblem { balancer, pool, ..LiveProblem::default() }));
    }
    problems.extend(cluster.claims.iter().filter_map(|claim| of_claim(claim)).flatten());

    for meta in cluster.services.strays().chain(cluster.pods.strays()) {
        let subject = LiveProblem { object: Some(meta.object.clone()), ..LiveProblem::default() };
        problems.extend(found_in(ignored::of_bystander(cluster, reader, meta).as_slice(), subject));
    }
    problems
}

fn of_claim(claim: &Object<PortClaim>) -> Option<Vec<LiveProblem>> {
    let body = claim.get()?;
    let status = body.status.as_ref().filter(|status| status.conditions.iter().any(is_problem))?;
    let (object, target) = match generated_for(claim) {
        Some(target) => (target, None),
        None => {
            let kind = body.spec.target.kind.to_string().to_lowercase();
            (claim.meta.object.clone(), Some(ObjectRef::new(&kind, claim.meta.namespace(), &body.spec.target.name)))
        }
    };
    let balancer = status.endpoints.first().map(|endpoint| endpoint.balancer.as_str().into());
    let pool = Some(body.spec.pool.as_str().into());
    Some(found_in(
        &status.conditions,
        LiveProblem { object: Some(object), target, balancer, pool, ..LiveProblem::default() },
    ))
}

fn is_problem(condition: &Condition) -> bool {
    !condition.holds() && condition.reason != PENDING && condition.kind != FLOWS_KEPT
}

fn found_in(conditions: &[Condition], subject: LiveProblem) -> Vec<LiveProblem> {
    let problem = |condition: &Condition| LiveProblem {
        reason: condition.reason.clone(),
        message: condition.message.clone(),
        severity: severity(condition),
        since: condition.last_transition_time.as_deref().and_then(|time| parse_time(time).ok()),
        ..subject.clone()
    };
    conditions.iter().filter(|condition| is_problem(condition)).map(problem).collect()
}

fn severity(condition: &Condition) -> Severity {
    if WAITS.contains(&condition.reason.as_str()) {
        Severity::Waiting
    } else if VITAL.contains(&condition.kind.as_str()) {
        Severity::Failing
    } else {
        Severity::Warning
    }
}
