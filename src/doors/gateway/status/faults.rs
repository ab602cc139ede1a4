//! What the statuses say is wrong, gathered for the console, `why` and the metrics.

use std::collections::BTreeSet;

use berth_actors::model::{ObjectRef, Protocol};
use serde::Deserialize;
use serde_json::Value;

use super::conditions::{self, OWN_PREFIX};
use super::gateway::NO_RESOURCES;
use super::items;
use crate::api::{Condition, parse_time};
use crate::doors::gateway::Tables;
use crate::doors::gateway::api::{CONTROLLER, GATEWAYS, Reference};
use crate::doors::gateway::claim::PORT_UNAVAILABLE;
use crate::history::{LiveProblem, Severity};
use crate::reconcile::report::SETTINGS_ENFORCED;
use crate::reconcile::status::PENDING;

pub(in crate::doors::gateway) fn all(tables: &Tables) -> Vec<LiveProblem> {
    let mut faults = Vec::new();
    for found in tables.gateways.iter() {
        let Some((spec, status)) = found.get().and_then(|it| Some((&it.spec, it.status.as_ref()?))) else { continue };
        let class = tables.classes.named("", &spec.gateway_class_name).and_then(|class| class.get());
        if class.is_some_and(|class| class.spec.controller_name != CONTROLLER) {
            continue;
        }
        let pool = class.and_then(|class| class.spec.parameters_ref.as_ref()).map(|pool| pool.name.as_str().into());
        let subject = LiveProblem { object: Some(found.meta.object.clone()), pool, ..LiveProblem::default() };
        // A cause is often on the Gateway and on its listeners, and is told once.
        let mut told = BTreeSet::new();
        for holder in [status].into_iter().chain(items(&status["listeners"])) {
            let prefix = holder["name"].as_str().map(|name| format!("listener {name}: ")).unwrap_or_default();
            let news = found_in(holder, &subject).into_iter().filter(|fault| told.insert(fault.message.clone()));
            faults.extend(news.map(|fault| LiveProblem { message: format!("{prefix}{}", fault.message), ..fault }));
        }
    }
    for found in [Protocol::Tcp, Protocol::Udp].into_iter().flat_map(|protocol| tables.routes(protocol).iter()) {
        let parents = found.get().into_iter().flat_map(|route| items(&route.status["parents"]));
        for parent in parents.filter(|parent| parent["controllerName"] == CONTROLLER) {
            let target = gateway_of(parent, found.meta.namespace());
            faults.extend(found_in(
                parent,
                &LiveProblem { object: Some(found.meta.object.clone()), target, ..LiveProblem::default() },
            ));
        }
    }
    faults
}

fn gateway_of(parent: &Value, namespace: &str) -> Option<ObjectRef> {
    Reference::deserialize(&parent["parentRef"]).ok()?.object(&GATEWAYS, namespace)
}

fn found_in(holder: &Value, subject: &LiveProblem) -> Vec<LiveProblem> {
    let fault = |condition: Condition| LiveProblem {
        severity: severity(&condition),
        since: condition.last_transition_time.as_deref().and_then(|time| parse_time(time).ok()),
        reason: condition.reason,
        message: condition.message,
        ..subject.clone()
    };
    let conditions = conditions::read(&holder["conditions"]).into_iter();
    conditions.filter(|condition| condition.status == "False" && condition.reason != PENDING).map(fault).collect()
}

fn severity(condition: &Condition) -> Severity {
    match condition.kind.strip_prefix(OWN_PREFIX) {
        _ if [NO_RESOURCES, PORT_UNAVAILABLE].contains(&condition.reason.as_str()) => Severity::Waiting,
        Some(SETTINGS_ENFORCED | "Moved") => Severity::Warning,
        _ => Severity::Failing,
    }
}
