//! What the conditions say is wrong, gathered for the log, `doctor` and the metrics.
//!
//! Nothing is judged here a second time, so none of those can disagree with `kubectl`.

use berth_actors::model::{KnownProblem, Name, ObjectRef, Severity};

use super::backends::BACKENDS_AVAILABLE;
use super::ignored;
use crate::api::{Condition, parse_time};
use crate::cluster::{Cluster, Object, PortClaim};
use crate::doors::berth::claim::generated_for;
use crate::doors::pool::missing_agents::AGENT_AVAILABLE;
use crate::reconcile::objects::Reader;
use crate::reconcile::status::PENDING;

/// The reasons that end when somebody else gives up a port.
const WAITS: [&str; 9] = [
    "PoolFull",
    "BalancerFull",
    "NamespaceLimit",
    "NoRoomForRanges",
    "NoFreePort",
    "NoCommonPort",
    "PortTaken",
    "PortCooling",
    "InUse",
];
/// While one of these is False, a port may not answer.
const VITAL: [&str; 5] = ["Ready", AGENT_AVAILABLE, "DriverReachable", "BackendsRegistered", BACKENDS_AVAILABLE];

pub fn all(cluster: &Cluster, reader: &Reader) -> Vec<KnownProblem> {
    let mut problems = Vec::new();
    for pool in cluster.pools.iter() {
        let Some(status) = pool.get().and_then(|pool| pool.status.as_ref()) else { continue };
        problems.extend(found_in(
            &status.conditions,
            KnownProblem { pool: Some(pool.meta.name().into()), ..KnownProblem::default() },
        ));
    }
    for balancer in cluster.balancers.iter() {
        let Some(status) = balancer.get().and_then(|balancer| balancer.status.as_ref()) else { continue };
        let pool = Some(status.pool.as_str().into());
        let balancer = Some(balancer.meta.name().into());
        problems.extend(found_in(&status.conditions, KnownProblem { balancer, pool, ..KnownProblem::default() }));
    }
    problems.extend(cluster.claims.iter().filter_map(|claim| of_claim(reader, claim)).flatten());

    for meta in cluster.services.strays().chain(cluster.pods.strays()) {
        let subject = KnownProblem { object: Some(meta.object.clone()), ..KnownProblem::default() };
        problems.extend(found_in(ignored::of_bystander(cluster, reader, meta).as_slice(), subject));
    }
    problems
}

fn of_claim(reader: &Reader, claim: &Object<PortClaim>) -> Option<Vec<KnownProblem>> {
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
    let subject = KnownProblem { object: Some(object.clone()), target, balancer, pool, ..KnownProblem::default() };
    let mut problems = found_in(&status.conditions, subject);
    if !body.spec.also_pools.is_empty() {
        for problem in &mut problems {
            let (pool, balancer) = place_of_joint(reader, &object, &body.spec.also_pools, &problem.message);
            problem.pool = pool.or(problem.pool.take());
            problem.balancer = balancer;
        }
    }
    Some(problems)
}

/// The pool and the balancer that a joint claim's condition names. Those that it does not name may be healthy.
fn place_of_joint(
    reader: &Reader,
    claim: &ObjectRef,
    further: &[String],
    message: &str,
) -> (Option<Name>, Option<Name>) {
    let names = |name: &str| message.split(' ').any(|word| word.strip_suffix(':') == Some(name));
    match reader.reservations(claim).into_iter().find(|(balancer, _)| names(&balancer.name)) {
        Some((balancer, _)) => (balancer.spec.pool().cloned(), Some(balancer.name.clone())),
        None => (further.iter().find(|pool| names(pool)).map(|pool| pool.as_str().into()), None),
    }
}

fn is_problem(condition: &Condition) -> bool {
    !condition.holds() && condition.reason != PENDING
}

fn found_in(conditions: &[Condition], subject: KnownProblem) -> Vec<KnownProblem> {
    let problem = |condition: &Condition| KnownProblem {
        aspect: condition.kind.clone(),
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

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;

    use super::VITAL;
    use crate::api::PortClaim;

    #[test]
    fn kubectl_shows_the_reason_of_each_vital_condition() {
        let columns = PortClaim::crd().spec.versions.remove(0).additional_printer_columns.unwrap();
        for name in ["Reason", "Message"] {
            let path = &columns.iter().find(|column| column.name == name).unwrap().json_path;
            assert!(VITAL.iter().all(|condition| path.contains(&format!("{condition:?}"))), "{path}");
        }
    }
}
