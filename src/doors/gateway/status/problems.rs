//! What the statuses say is wrong, gathered for the log and the metrics.

use std::collections::BTreeSet;

use berth_actors::model::{KnownProblem, ObjectRef, Protocol, Severity};
use serde::Deserialize;
use serde_json::Value;

use super::conditions::{self, OWN_PREFIX};
use super::fields::items;
use super::gateway::NO_RESOURCES;
use crate::api::{Condition, parse_time};
use crate::cluster::Object;
use crate::doors::gateway::api::{CONTROLLER, GATEWAYS, Gateway, Reference, Route};
use crate::doors::gateway::claim::PORT_UNAVAILABLE;
use crate::doors::gateway::tables::Tables;
use crate::reconcile::objects::Reader;
use crate::reconcile::report::{MOVED, SETTINGS_ENFORCED};
use crate::reconcile::status::PENDING;

pub fn live_problems(tables: &Tables, reader: &Reader) -> Vec<KnownProblem> {
    let of_gateways = tables.gateways.iter().flat_map(|gateway| of_gateway(tables, reader, gateway));
    let routes = [Protocol::Tcp, Protocol::Udp].into_iter().flat_map(|protocol| tables.routes(protocol).iter());
    of_gateways.chain(routes.flat_map(|route| of_route(route))).collect()
}

fn of_gateway(tables: &Tables, reader: &Reader, found: &Object<Gateway>) -> Vec<KnownProblem> {
    let Some(Gateway { spec, status: Some(status) }) = found.get() else { return Vec::new() };
    let class = tables.classes.named("", &spec.gateway_class_name).and_then(|class| class.get());
    if class.is_some_and(|class| class.spec.controller_name != CONTROLLER) {
        return Vec::new();
    }
    let named = class.and_then(|class| class.spec.parameters_ref.as_ref()).map(|pool| pool.name.as_str().into());
    let pool = reader.held(&found.meta.object).pop().map(|(pool, _)| pool).or(named);
    let subject = KnownProblem { object: Some(found.meta.object.clone()), pool, ..KnownProblem::default() };
    let mut problems = Vec::new();
    // A cause is often on the Gateway and on its listeners, and is told once.
    let mut told = BTreeSet::new();
    for part in [status].into_iter().chain(items(&status["listeners"])) {
        let prefix = part["name"].as_str().map(|name| format!("listener {name}: ")).unwrap_or_default();
        for problem in found_in(part, &subject) {
            if told.insert(problem.message.clone()) {
                let (aspect, message) = (format!("{prefix}{}", problem.aspect), format!("{prefix}{}", problem.message));
                problems.push(KnownProblem { aspect, message, ..problem });
            }
        }
    }
    problems
}

fn of_route(found: &Object<Route>) -> Vec<KnownProblem> {
    let Some(route) = found.get() else { return Vec::new() };
    let mut problems = Vec::new();
    for parent in items(&route.status["parents"]).filter(|parent| parent["controllerName"] == CONTROLLER) {
        let target = gateway_of(parent, found.meta.namespace());
        let aspect = format!("{} ", parent["parentRef"]);
        let subject =
            KnownProblem { object: Some(found.meta.object.clone()), target, aspect, ..KnownProblem::default() };
        problems.extend(found_in(parent, &subject));
    }
    problems
}

fn gateway_of(parent: &Value, namespace: &str) -> Option<ObjectRef> {
    Reference::deserialize(&parent["parentRef"]).ok()?.object(&GATEWAYS, namespace)
}

fn found_in(status: &Value, subject: &KnownProblem) -> Vec<KnownProblem> {
    let problem = |condition: Condition| KnownProblem {
        severity: severity(&condition),
        since: condition.last_transition_time.as_deref().and_then(|time| parse_time(time).ok()),
        aspect: format!("{}{}", subject.aspect, condition.kind),
        reason: condition.reason,
        message: condition.message,
        ..subject.clone()
    };
    let conditions = conditions::read(&status["conditions"]).into_iter();
    conditions.filter(|condition| condition.status == "False" && condition.reason != PENDING).map(problem).collect()
}

fn severity(condition: &Condition) -> Severity {
    match condition.kind.strip_prefix(OWN_PREFIX) {
        _ if [NO_RESOURCES, PORT_UNAVAILABLE].contains(&condition.reason.as_str()) => Severity::Waiting,
        Some(SETTINGS_ENFORCED | MOVED) => Severity::Warning,
        _ => Severity::Failing,
    }
}
