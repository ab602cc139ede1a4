//! What keeps a valid rule from doing what it says, and that the log does not show.

use berth_actors::model::{DesiredPort, Destination, DestinationPart as Part};

use super::api::{Ingress, spec_of};
use super::backends::HIDDEN_NAMESPACE;
use super::claim::IngressClaim;
use super::rules;
use super::tables::TABLES;
use crate::api::{BalancerPoolSpec, Condition, Problem, Registry, TargetType};
use crate::cluster::{Object, SERVICES};
use crate::doors::pool::has_weights;
use crate::reconcile::objects::Reader;
use crate::reconcile::report::SETTINGS_ENFORCED;

const NO_WEIGHTS: &str = "the pool's driver has no weights, so only the heaviest pods get traffic";

/// The conditions that are False for one of the object's claims.
pub fn of(reader: &Reader, ingress: &Object<Ingress>, claim: &IngressClaim) -> Vec<Condition> {
    let pool = reader.pools().named("", &claim.pool).and_then(|pool| pool.get());
    let (Some(pool), Ok(request)) = (pool, &claim.request) else { return Vec::new() };
    let mut conditions = Vec::new();
    if let Some(problem) = request.ports.iter().find_map(|port| dead_end(reader, &pool.spec, port)) {
        conditions.push(problem.condition("BackendsAvailable"));
    }
    if !has_weights(&pool.spec) && gives_weights(ingress) {
        conditions.push(Problem::new("SettingNotEnforced", NO_WEIGHTS).condition(SETTINGS_ENFORCED));
    }
    conditions
}

fn gives_weights(ingress: &Object<Ingress>) -> bool {
    let ports = spec_of(ingress).and_then(rules::ports).unwrap_or_default();
    let mut policies = ports.iter().filter_map(|(_, placed)| placed.rule.lb_policy.as_ref());
    policies.any(|policy| !policy.backend_weights.is_empty())
}

/// Why the port could have no backend, whichever pods were ready.
fn dead_end(reader: &Reader, pool: &BalancerPoolSpec, port: &DesiredPort) -> Option<Problem> {
    let to = port.destination.as_deref()?;
    let cause = match (pool.rules.registry, to.part) {
        (Registry::Kubernetes, Part::Port(number)) => of_service(reader, pool, to, number)?,
        (Registry::Kubernetes, Part::Ordinal(_)) => of_stateful_set(reader, to)?,
        (Registry::Custom, Part::Port(number)) => of_app_service(reader, to, number)?,
        (Registry::Custom, Part::Ordinal(_)) => "the registry Custom has no StatefulSets".to_owned(),
    };
    Some(Problem::new("BackendNotFound", format!("{} leads nowhere: {cause}", port.wanted)))
}

fn of_service(reader: &Reader, pool: &BalancerPoolSpec, to: &Destination, number: u16) -> Option<String> {
    let name = SERVICES.object(&to.namespace, &to.service);
    if to.namespace == HIDDEN_NAMESPACE {
        return Some(format!("no Service of {HIDDEN_NAMESPACE} is published"));
    }
    let Some(found) = reader.services().get(&name) else { return Some(format!("{name} does not exist")) };
    let service = found.get()?;
    let Some(port) = service.ports.iter().find(|port| port.port == number) else {
        return Some(format!("{name} has no port {number}"));
    };
    if service.selector.is_empty() {
        return Some(format!("{name} has no selector"));
    }
    let lacks_node_port = pool.target_type == TargetType::NodePort && port.node_port.is_none();
    lacks_node_port.then(|| format!("the pool sends traffic to node ports, and {name} has none; use type NodePort"))
}

fn of_stateful_set(reader: &Reader, to: &Destination) -> Option<String> {
    let sets = reader.stateful_sets().in_namespace(&to.namespace);
    let may_exist = sets.iter().any(|set| set.get().is_none_or(|set| set.service_name == to.service));
    (!may_exist).then(|| format!("no StatefulSet in {} has the serviceName {}", to.namespace, to.service))
}

fn of_app_service(reader: &Reader, to: &Destination, number: u16) -> Option<String> {
    let name = format!("the AppSvc {}/{}", to.namespace, to.service);
    let Some(found) = reader.noting(&reader.part(&TABLES).app_services).named(&to.namespace, &to.service) else {
        return Some(format!("{name} does not exist"));
    };
    let has_port = found.get()?.ports.iter().any(|port| port.serviceport == number);
    (!has_port).then(|| format!("{name} has no port {number}"))
}
