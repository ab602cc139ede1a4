//! Which pods and nodes stand behind a Service's port.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_actors::model::{BackendSpec, BackendSpecs, ObjectRef, Protocol, Target};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::Reader;
use crate::cluster::{FamilyChoice, Meta, Node, Object, Pod, Service, ServicePort};

const EXCLUDED_NODE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// Whether a pod should get new traffic.
pub fn is_ready(pod: &Object<Pod>) -> bool {
    !pod.meta.terminating && is_serving(pod)
}

/// Whether a pod answers, even if it is terminating.
pub fn is_serving(pod: &Object<Pod>) -> bool {
    pod.get().is_some_and(|pod| pod.can_serve && !pod.has_ended && pod.ip.is_some())
}

/// A target, and whether all that stands behind it is terminating.
pub type Found = (Arc<Target>, bool);

/// The backends for these targets. One that is found twice is terminating only if it is so both times.
pub fn gather(mut found: Vec<Found>, route: Option<&ObjectRef>) -> BackendSpecs {
    let ready = BackendSpec { route: route.cloned(), ..BackendSpec::default() };
    let terminating = BackendSpec { terminating: true, ..ready.clone() };
    found.sort_by_key(|(_, is_terminating)| !is_terminating);
    let backend = |(target, is_terminating)| (target, if is_terminating { &terminating } else { &ready }.clone());
    found.into_iter().map(backend).collect()
}

pub fn pod_target(pod: &Object<Pod>, port: u16, protocol: Protocol, family: FamilyChoice) -> Option<Arc<Target>> {
    let ip = family.pick(pod.get()?.ips())?.clone();
    let Meta { object, uid, .. } = &*pod.meta;
    Some(Arc::new(Target::Pod { pod: object.clone(), uid: uid.clone(), ip, port, protocol: protocol.transport() }))
}

pub fn node_target(
    node: &Object<Node>,
    service: &Meta,
    port: &ServicePort,
    family: FamilyChoice,
) -> Option<Arc<Target>> {
    Some(Arc::new(Target::Node {
        node: node.meta.name().into(),
        ip: node.get()?.ip_by(family).unwrap_or_default().into(),
        service: service.object.clone(),
        port: port.port,
        node_port: port.node_port?,
        protocol: port.protocol().ok()?,
    }))
}

/// The Service's pods that an EndpointSlice would count as serving. Some may be terminating.
pub fn serving_pods<'a>(reader: &Reader<'a>, namespace: &str, service: &Service) -> Vec<&'a Arc<Object<Pod>>> {
    if service.selector.is_empty() {
        return Vec::new();
    }
    let mut pods = reader.pods().select(namespace, &service.selector);
    pods.retain(|pod| serves(pod, service));
    pods
}

/// Whether there are any [`serving_pods`].
pub fn has_serving_pod(reader: &Reader, namespace: &str, service: &Service) -> bool {
    !service.selector.is_empty() && reader.pods().has_any(namespace, &service.selector, |pod| serves(pod, service))
}

/// For a pod that the Service selects.
pub(super) fn serves(pod: &Object<Pod>, service: &Service) -> bool {
    let is_published = |pod: &Pod| service.publish_not_ready_addresses && pod.ip.is_some() && !pod.has_ended;
    is_serving(pod) || pod.get().is_some_and(is_published)
}

/// A Service that publishes unready pods counts terminating ones as ready too.
pub fn is_terminating(pod: &Object<Pod>, service: &Service) -> bool {
    pod.meta.terminating && !service.publish_not_ready_addresses
}

/// A pod at the Service port's target port, with a named one resolved for this pod.
pub fn at_target_port(pod: &Object<Pod>, port: &ServicePort, family: FamilyChoice) -> Option<Arc<Target>> {
    let protocol = port.protocol().ok()?;
    let number = match &port.target_port {
        Some(IntOrString::String(name)) => pod.get()?.named_port(name, protocol)?,
        Some(IntOrString::Int(number)) if *number != 0 => u16::try_from(*number).ok()?,
        _ => port.port,
    };
    pod_target(pod, number, protocol, family)
}

/// The nodes that run these pods.
pub fn nodes_of<'a>(reader: &Reader<'a>, pods: &[&Arc<Object<Pod>>]) -> Vec<&'a Arc<Object<Node>>> {
    let names: BTreeSet<_> = pods.iter().filter_map(|pod| pod.get()?.node()).collect();
    names.into_iter().filter_map(|name| reader.nodes().named("", name)).collect()
}

/// As Kubernetes' service controller chooses: a node that is not ready or is cordoned stays.
pub fn takes_traffic(node: &Object<Node>) -> bool {
    let is_excluded = node.meta.label(EXCLUDED_NODE_LABEL).is_some_and(|value| value != "false");
    // TKE's super nodes are virtual, and have no node ports.
    let is_virtual = node.meta.label("node.kubernetes.io/instance-type") == Some("eklet");
    !is_excluded
        && !is_virtual
        && !node.meta.terminating
        && node.get().is_some_and(|node| !node.is_condemned && node.ip().is_some())
}
