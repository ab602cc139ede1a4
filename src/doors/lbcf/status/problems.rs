//! What the statuses say is wrong, besides the driver's failures, which the log has as they are.

use berth_actors::model::KnownProblem;

use crate::api::{Condition, parse_time};
use crate::cluster::{Cluster, Meta};
use crate::doors::lbcf::served::Lbcf;

const OF_DRIVER: [&str; 2] = ["OperationInProgress", "OperationFailed"];

pub fn live_problems(lbcf: &Lbcf, cluster: &Cluster) -> Vec<KnownProblem> {
    let tables = cluster.part(lbcf.tables());
    let mut problems = Vec::new();
    for (meta, body) in tables.balancers.iter().filter_map(|it| Some((&it.meta, it.get()?))) {
        problems.extend(found_in(meta, "", &body.status.conditions));
    }
    for (meta, body) in tables.groups.iter().filter_map(|it| Some((&it.meta, it.get()?))) {
        problems.extend(found_in(meta, "", &body.status.conditions));
    }
    for (meta, body) in tables.binds.iter().filter_map(|it| Some((&it.meta, it.get()?))) {
        for status in &body.status.load_balancer_statuses {
            problems.extend(found_in(meta, &status.name, &status.conditions));
        }
    }
    problems
}

/// `part` names one of a Bind's balancers.
fn found_in(meta: &Meta, part: &str, conditions: &[Condition]) -> Vec<KnownProblem> {
    let is_problem = |it: &&Condition| !it.holds() && !it.reason.is_empty() && !OF_DRIVER.contains(&it.reason.as_str());
    let problem = |condition: &Condition| KnownProblem {
        object: Some(meta.object.clone()),
        aspect: format!("{part} {}", condition.kind),
        reason: condition.reason.clone(),
        message: condition.message.clone(),
        since: condition.last_transition_time.as_deref().and_then(|time| parse_time(time).ok()),
        ..KnownProblem::default()
    };
    conditions.iter().filter(is_problem).map(problem).collect()
}
