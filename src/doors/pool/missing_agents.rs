//! `AgentAvailable`: whether every node can carry the ports of a pool that has `agent: true`.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_actors::model::{ObjectRef, Target};

use super::has_agent;
use crate::api::{Condition, Problem};
use crate::cluster::agents::name_nodes;
use crate::reconcile::objects::{Cache, Reader};
use crate::reconcile::report::Report;
use crate::reconcile::status::Writer;

pub const AGENT_AVAILABLE: &str = "AgentAvailable";
pub const AGENT_UNAVAILABLE: &str = "AgentUnavailable";

/// An agent that starts within this, as on a new node, costs no write to each claim.
const AGENT_START: Duration = Duration::from_secs(4);

/// Whether it is too early to say that a node lacks its agent. If so, the job runs again.
///
/// Only a status that `looks_well` waits: one that says that its ports work, and nothing of agents.
pub fn may_yet_start(writer: &mut Writer<'_>, reports: &[Report], looks_well: bool) -> bool {
    let all_serve = reports.iter().all(|report| report.ready.is_ok() && !report.is_registering());
    let lacks_agent = reports.iter().any(|report| are_named_in(&report.warnings));
    looks_well && all_serve && lacks_agent && !writer.has_lasted(AGENT_AVAILABLE.into(), AGENT_START)
}

/// Whether these conditions have `kind` as True, and nothing of agents.
pub fn looks_well(conditions: &[Condition], kind: &str) -> bool {
    Condition::find(conditions, kind).is_some_and(Condition::holds) && !are_named_in(conditions)
}

/// On a Gateway, the condition has a prefix.
fn are_named_in(conditions: &[Condition]) -> bool {
    conditions.iter().any(|condition| condition.kind.ends_with(AGENT_AVAILABLE))
}

/// Clients can enter by any node, so each that lacks an agent concerns every claim. A claim is not Ready if no node
/// can carry it, or none of its pods' nodes.
pub fn add_to(report: &mut Report, cache: &Cache, reader: &Reader, subject: &ObjectRef) {
    if !report.balancers.iter().any(|balancer| has_agent(reader, balancer.spec.pool_name())) {
        return;
    }
    let agents = reader.agents();
    let Some(lacking) = agents.lacking() else { return };
    let desired = cache.claims.get(subject).into_iter().flatten().flat_map(|(_, claim)| &claim.backends);
    let targets =
        desired.filter(|backends| has_agent(reader, &backends.pool)).flat_map(|backends| backends.wanted.targets());
    let node_of = |target: &Target| match target {
        Target::Pod { pod, .. } => reader.pods().get(pod)?.get()?.node(),
        _ => None,
    };
    let mut needed: BTreeSet<_> = targets.filter_map(|target| node_of(target)).collect();
    if needed.is_empty() {
        needed = agents.0.keys().map(String::as_str).collect();
    }
    if report.ready.is_ok() && !needed.iter().any(|node| agents.is_ready_on(node)) {
        report.ready =
            Err(Problem::new(AGENT_UNAVAILABLE, format!("there is no ready agent on {}", name_nodes(needed))));
    } else {
        let message = format!(
            "there is no ready agent on {lacking}, so clients that enter there and pods that run there may not be \
             served; see the agents' pods in the namespace {}",
            reader.settings.agent_namespace
        );
        report.warnings.push(Condition::new(AGENT_AVAILABLE, false, AGENT_UNAVAILABLE, message));
    }
}
