//! A Gateway's status, with that of its listeners.

use std::net::IpAddr;

use berth_actors::model::{ObjectRef, Reason};
use serde_json::{Value, json};

use super::conditions::{self, ACCEPTED, PROGRAMMED, RESOLVED_REFS};
use super::fields::{items, put};
use super::ignored;
use crate::api::{Condition, DRIVER_FAILING, Endpoint, Problem};
use crate::cluster::{ApiError, Meta};
use crate::doors::gateway::api::{GATEWAYS, GROUP, GatewaySpec, Listener, routes_for};
use crate::doors::gateway::attachment::{self, Attached};
use crate::doors::gateway::backends;
use crate::doors::gateway::claim::{ADDRESS_NOT_USABLE, GatewayClaim, PORT_UNAVAILABLE, UNSUPPORTED_ADDRESS};
use crate::doors::gateway::class::INVALID_PARAMETERS;
use crate::doors::gateway::tables::TABLES;
use crate::doors::pool::missing_agents::{self, AGENT_UNAVAILABLE};
use crate::reconcile::moves;
use crate::reconcile::objects::{Cache, Reader, targets};
use crate::reconcile::report::{LISTENER_LOST, NOT_ENFORCEABLE, Report};
use crate::reconcile::status::{PENDING, Writer};

const BACKENDS_AVAILABLE: &str = "BackendsAvailable";
pub const NO_RESOURCES: &str = "NoResources";
const INVALID: &str = "Invalid";
const LISTENERS_NOT_VALID: &str = "ListenersNotValid";

pub async fn write(writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let shared = &writer.env.shared;
    let found = writer.read_and_follow(|cache, reader| {
        let found = reader.part(&TABLES).gateways.get(object)?;
        let meta = &found.meta;
        let gateway = found.get()?;
        let claim = GatewayClaim::of(reader, meta, &gateway.spec)?;
        let unserved = Problem::new(LISTENERS_NOT_VALID, "it has no listener that Berth can serve");
        let request = claim.request.as_ref().and_then(|request| request.as_ref().ok_or(&unserved));
        let mut report = Report::of(shared, object, request.map(|(pool, request)| (&**pool, &**request)));
        if is_only_recording_class(&report, object) {
            return None;
        }
        missing_agents::add_to(&mut report, cache, reader, object);
        report.note_ignored(&ignored::of_gateway(meta, &gateway.spec));
        let old = gateway.status.clone().unwrap_or_default();
        let new =
            StatusInputs { cache, reader, meta, spec: &gateway.spec, claim: &claim, report: &report }.status(&old);
        Some((meta.clone(), old, new, report))
    });
    let Some((meta, old, new, report)) = found else { return Ok(()) };
    let reports = [report];
    let looks_well = missing_agents::looks_well(&conditions::read(&old["conditions"]), PROGRAMMED);
    if missing_agents::may_yet_start(writer, &reports, looks_well) {
        return Ok(());
    }
    put(writer, &GATEWAYS, &meta, &old, new).await?;
    moves::announce(writer, &reports);
    Ok(())
}

/// An upgrade adds the class to the grants of 0.1.0. Their ports stay open, so the status must not say `Pending`.
fn is_only_recording_class(report: &Report, gateway: &ObjectRef) -> bool {
    let mut listeners = report.balancers.iter().flat_map(|balancer| balancer.listeners_of(gateway));
    report.is_pending() && listeners.any(|(_, listener)| listener.grant.placement.class.is_none())
}

/// All that a Gateway's status is made from.
struct StatusInputs<'a, 'r> {
    cache: &'r Cache,
    reader: &'r Reader<'a>,
    meta: &'r Meta,
    spec: &'r GatewaySpec,
    claim: &'r GatewayClaim,
    report: &'r Report,
}

impl StatusInputs<'_, '_> {
    fn status(&self, old: &Value) -> Value {
        let listeners = &self.spec.listeners;
        let attached = attachment::routes_on(self.reader, self.meta, self.spec);
        let refusals = listeners.iter().zip(&self.claim.refusals);
        let refusals: Vec<_> = refusals.map(|(listener, own)| own.clone().or_else(|| self.clash(listener))).collect();
        let of_listeners = listeners.iter().zip(&refusals).zip(attached).map(|((listener, refusal), attached)| {
            let old = items(&old["listeners"]).find(|old| old["name"] == listener.name).unwrap_or(&Value::Null);
            let new = self.of_listener(listener, refusal.clone(), attached);
            let kinds = listener.route_kind().map(|routes| json!({"group": GROUP, "kind": routes.kind}));
            json!({
                "name": listener.name, "attachedRoutes": attached.count, "supportedKinds": Vec::from_iter(kinds),
                "conditions": conditions::merged(new, &old["conditions"], self.meta),
            })
        });
        let warnings = self.report.warnings.iter().cloned().map(conditions::own);
        let new = [self.accepted(&refusals), self.programmed()].into_iter().chain(warnings).collect();
        json!({
            "conditions": conditions::merged(new, &old["conditions"], self.meta),
            "listeners": of_listeners.collect::<Value>(),
            "addresses": Some(addresses(&self.report.endpoints)).filter(|all| !all.is_empty()),
        })
    }

    fn accepted(&self, refusals: &[Option<Problem>]) -> Condition {
        let refused = self.spec.listeners.iter().zip(refusals).filter(|(_, refusal)| refusal.is_some());
        let refused: Vec<_> = refused.map(|(listener, _)| listener.name.as_str()).collect();
        match &self.claim.request {
            Err(problem) if [UNSUPPORTED_ADDRESS, INVALID_PARAMETERS].contains(&problem.reason) => {
                problem.condition(ACCEPTED)
            }
            Err(problem) if problem.reason != ADDRESS_NOT_USABLE => renamed(problem, INVALID).condition(ACCEPTED),
            _ if refused.is_empty() => conditions::of(ACCEPTED, Ok("Berth serves it")),
            _ => {
                let message = format!("these listeners are not accepted: {}", refused.join(", "));
                Condition::new(ACCEPTED, refused.len() < refusals.len(), LISTENERS_NOT_VALID, message)
            }
        }
    }

    fn programmed(&self) -> Condition {
        let Err(problem) = &self.report.ready else { return conditions::of(PROGRAMMED, Ok("its ports are open")) };
        let reason = match problem.reason {
            PENDING | DRIVER_FAILING | LISTENER_LOST | NOT_ENFORCEABLE | ADDRESS_NOT_USABLE | AGENT_UNAVAILABLE => {
                problem.reason
            }
            reason if reason == Reason::AddressUnavailable.code() => ADDRESS_NOT_USABLE,
            _ if matches!(self.claim.request, Ok(Some(_))) => NO_RESOURCES,
            _ => INVALID,
        };
        renamed(problem, reason).condition(PROGRAMMED)
    }

    /// The claim's wait, if it is for this very listener's port.
    fn clash(&self, listener: &Listener) -> Option<Problem> {
        let problem = self.report.ready.as_ref().err()?;
        let socket = listener.protocol()?.socket(listener.port);
        (problem.socket == Some(socket)).then(|| renamed(problem, PORT_UNAVAILABLE))
    }

    fn of_listener(&self, listener: &Listener, refusal: Option<Problem>, attached: Attached) -> Vec<Condition> {
        let is_own = |it: &Endpoint| it.external_port == listener.port && it.protocol == listener.protocol;
        let is_open = self.report.endpoints.iter().any(|it| is_own(it) && !self.report.is_emptied(it));
        let programmed = match (&refusal, &self.report.ready) {
            (Some(refusal), _) => Err(renamed(refusal, INVALID)),
            (_, Err(problem)) if [LISTENER_LOST, NOT_ENFORCEABLE].contains(&problem.reason) => Err(problem.clone()),
            (_, Err(problem)) if !is_open => {
                Err(renamed(problem, if self.claim.request.is_ok() { PENDING } else { INVALID }))
            }
            _ => Ok("its port is open"),
        };
        let accepted = match attached.oldest {
            Some(oldest) if attached.count > 1 => {
                format!("of its routes, only the oldest gets traffic: {}", oldest.meta.object)
            }
            _ => "Berth serves it".to_owned(),
        };
        // Worked out for a closed port too, so that what it reads is followed from the start.
        let dead_end = self.dead_end(listener, attached);
        let mut all = vec![
            conditions::of(ACCEPTED, refusal.map_or(Ok(accepted), Err)),
            conditions::of(PROGRAMMED, programmed),
            conditions::of(RESOLVED_REFS, check_kinds(listener)),
        ];
        if is_open && let Some(problem) = dead_end {
            all.push(conditions::own(problem.condition(BACKENDS_AVAILABLE)));
        }
        all
    }

    /// Why an open port leads nowhere. It names no pods and no counts, so that it does not change with each pod.
    fn dead_end(&self, listener: &Listener, attached: Attached) -> Option<Problem> {
        let routes = self.reader.noting(self.reader.part(&TABLES).routes(listener.protocol()?));
        if routes.unavailable().is_some() {
            let kind = routes_for(listener.protocol()?).kind;
            return Some(Problem::new("NoRoutes", format!("the cluster has no CRD for {kind}")));
        }
        let Some(route) = attached.oldest else { return Some(Problem::new("NoRoutes", "no route is attached to it")) };
        let mut desired = self.cache.claims.get(&self.meta.object)?.iter().flat_map(|(_, desired)| &desired.backends);
        let has_backends = desired.any(|it| it.port.name == listener.name && !it.wanted.is_empty());
        // A node port, unlike a pod, is a backend whether or not anything is behind it.
        let has_pods = |backend: backends::BackendRef| {
            let has_pod = || targets::has_serving_pod(self.reader, backend.meta.namespace(), backend.service);
            backend.weight > 0 && (backend.service.selector.is_empty() || has_pod())
        };
        let backends = backends::resolve(self.reader, &route.meta, &route.get()?.spec, None);
        let name = &route.meta.object;
        let message = if !backends.into_iter().flatten().any(has_pods) {
            format!("no backend of {name} has a ready pod that it may use")
        } else if !has_backends {
            format!("the backends that have most of the weight of {name} have no ready pod that it may use")
        } else {
            return None;
        };
        Some(Problem::new("NoReadyPods", message))
    }
}

fn renamed(problem: &Problem, reason: &'static str) -> Problem {
    Problem::new(reason, problem.message.clone())
}

fn check_kinds(listener: &Listener) -> Result<&'static str, Problem> {
    let own = listener.protocol().map(routes_for);
    match listener.allowed_routes.kinds.iter().find(|kind| own.is_none_or(|own| !kind.is_to(own))) {
        None => Ok("its kinds of route fit its protocol"),
        Some(wrong) => {
            let kind = wrong.kind.as_deref().unwrap_or_default();
            let protocol = &listener.protocol;
            Err(Problem::new("InvalidRouteKinds", format!("Berth serves no {kind} on a {protocol} listener")))
        }
    }
}

/// While it moves there are two, the new one first.
fn addresses(endpoints: &[Endpoint]) -> Vec<Value> {
    let mut addresses: Vec<_> = endpoints.iter().map(|it| it.address.to_ascii_lowercase()).collect();
    addresses.dedup();
    addresses.retain(|address| !address.is_empty());
    let kind = |address: &str| if address.parse::<IpAddr>().is_ok() { "IPAddress" } else { "Hostname" };
    addresses.iter().map(|address| json!({"type": kind(address), "value": address})).collect()
}
