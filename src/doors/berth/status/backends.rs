//! `BackendsAvailable`: whether each open port leads somewhere.
//!
//! Its messages hold no counts and no names of a Service's pods, so that they do not change with each pod.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_actors::DesiredBackends;
use berth_actors::model::balancer::Listener;
use berth_actors::model::{ObjectRef, Target};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::api::{Condition, Mode, Problem, TargetType};
use crate::cluster::{Object, PODS, Pod, Service};
use crate::reconcile::objects::{Cache, Reader, targets};
use crate::reconcile::report::Report;

pub(super) const BACKENDS_AVAILABLE: &str = "BackendsAvailable";
const NO_PODS_MATCH: &str = "NoPodsMatch";
const NO_READY_PODS: &str = "NoReadyPods";

pub(super) fn condition(
    cache: &Cache,
    reader: &Reader,
    subject: &ObjectRef,
    target: &ObjectRef,
    report: &Report,
) -> Option<Condition> {
    let desired = cache.claims.get(subject)?.iter().flat_map(|(_, claim)| &claim.backends);
    let mut open = desired.filter(|backends| !leads_to_pods(backends) && is_open(backends, report));
    open.find_map(|backends| dead_end(cache, reader, target, backends)).map(|it| it.condition(BACKENDS_AVAILABLE))
}

/// Whether an open port has backends, and the driver has yet to confirm the first of them. A claim that moves
/// does not say that it serves.
pub(super) fn awaits_first_backend(cache: &Cache, subject: &ObjectRef, report: &Report) -> bool {
    if !report.leaving.is_empty() {
        return false;
    }
    let mut served = BTreeSet::new();
    for balancer in &report.balancers {
        let has_backend = |listener: &&Arc<Listener>| listener.backends.all().any(|(_, it)| it.confirmed.is_some());
        let listeners = balancer.listeners_of(&report.claim).map(|(_, listener)| listener).filter(has_backend);
        served.extend(listeners.map(|listener| (balancer.spec.pool(), &listener.grant.desired.wanted)));
    }
    let is_served = |backends: &DesiredBackends| served.contains(&(Some(&backends.pool), &backends.port.wanted));
    let mut desired = cache.claims.get(subject).into_iter().flatten().flat_map(|(_, claim)| &claim.backends);
    desired.any(|backends| !backends.wanted.is_empty() && !is_served(backends) && is_open(backends, report))
}

/// A node port, unlike a pod, is a backend whether or not anything is behind it.
fn leads_to_pods(backends: &DesiredBackends) -> bool {
    backends.wanted.targets().next().is_some_and(|target| !matches!(**target, Target::Node { .. }))
}

fn is_open(backends: &DesiredBackends, report: &Report) -> bool {
    let wanted = &backends.port.wanted;
    report.balancers.iter().any(|balancer| balancer.spec.pool() == Some(&backends.pool))
        && report.endpoints.iter().any(|open| open.port == wanted.port && open.protocol.parse() == Ok(wanted.protocol))
}

fn dead_end(cache: &Cache, reader: &Reader, target: &ObjectRef, backends: &DesiredBackends) -> Option<Problem> {
    if target.kind() == PODS.id {
        return Some(match cache.cluster.pods.get(target).filter(|pod| is_alive(pod)) {
            Some(_) => Problem::new(NO_READY_PODS, format!("{target} is not ready")),
            None => Problem::new(NO_PODS_MATCH, format!("{target} is gone, or on its way out")),
        });
    }
    let Some(service) = cache.cluster.services.get(target) else {
        return Some(Problem::new(NO_PODS_MATCH, format!("{target} does not exist")));
    };
    let service = service.get()?;
    let pool = &cache.cluster.pools.named("", &backends.pool)?.get()?.spec;
    // In the other modes, the cloud's own controller finds the backends.
    let is_empty = pool.mode == Mode::Direct && backends.wanted.is_empty();
    if service.selector.is_empty() {
        let message = format!("the EndpointSlices of {target} have no ready endpoint that the pool may use");
        return is_empty.then(|| Problem::new(NO_READY_PODS, message));
    } else if let Some(problem) = lack_of_pods(reader, target, service) {
        return Some(problem);
    }
    is_empty.then(|| match pool.target_type {
        TargetType::NodePort => lack_of_nodes(service),
        TargetType::Pod => lack_of_port(service, backends),
    })
}

fn is_alive(pod: &Object<Pod>) -> bool {
    !pod.meta.terminating && pod.get().is_some_and(|pod| !pod.has_ended)
}

fn lack_of_pods(reader: &Reader, target: &ObjectRef, service: &Service) -> Option<Problem> {
    if targets::has_serving_pod(reader, target.namespace(), service) {
        return None;
    }
    let selector: Vec<_> = service.selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let selector = selector.join(",");
    let matching = reader.pods().select(target.namespace(), &service.selector);
    if matching.iter().any(|pod| is_alive(pod)) {
        Some(Problem::new(NO_READY_PODS, format!("no pod that matches the selector {selector} is ready")))
    } else {
        Some(Problem::new(NO_PODS_MATCH, format!("no pod matches the selector {selector}")))
    }
}

fn lack_of_nodes(service: &Service) -> Problem {
    let nodes = if service.is_local() { "every node with a ready pod" } else { "every node" };
    let message = format!("{nodes} is excluded from load balancers, is being removed, or has no address");
    Problem::new("NoEligibleNodes", message)
}

fn lack_of_port(service: &Service, backends: &DesiredBackends) -> Problem {
    let wanted = &backends.port.wanted;
    let message = match service.port(wanted.port, wanted.protocol).map(|port| &port.target_port) {
        None => format!("the Service no longer has port {wanted}"),
        Some(Some(IntOrString::String(name))) => format!("no ready pod has a port named {name:?}, for port {wanted}"),
        Some(_) => "no ready pod has an address that the pool can reach".to_owned(),
    };
    Problem::new(NO_PODS_MATCH, message)
}
