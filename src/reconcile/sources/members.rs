//! Which pods and nodes stand behind a Service's port.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_actors::model::{Protocol, Target};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::Reader;
use crate::cluster::{FamilyChoice, Meta, Node, Object, Pod, Service, ServicePort};

const EXCLUDED_NODE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// Whether a pod should get traffic.
pub fn is_serving(pod: &Object<Pod>) -> bool {
    !pod.meta.terminating && pod.get().is_some_and(|pod| pod.can_serve && !pod.has_ended && pod.ip.is_some())
}

pub fn pod_target(pod: &Object<Pod>, port: u16, protocol: Protocol, family: FamilyChoice) -> Option<Arc<Target>> {
    let (ip, Meta { object, uid, .. }) = (family.pick(pod.get()?.ips())?.clone(), &*pod.meta);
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

/// The Service's pods that an EndpointSlice would count as ready.
pub fn ready_pods<'a>(reader: &Reader<'a>, namespace: &str, service: &Service) -> Vec<&'a Arc<Object<Pod>>> {
    if service.selector.is_empty() {
        return Vec::new();
    }
    let mut pods = reader.pods().select(namespace, &service.selector);
    let is_published = |pod: &Pod| service.publish_not_ready_addresses && pod.ip.is_some() && !pod.has_ended;
    pods.retain(|pod| is_serving(pod) || pod.get().is_some_and(is_published));
    pods
}

/// Each pod at the Service port's target port, with a named one resolved per pod.
pub fn at_target_port(pods: &[&Arc<Object<Pod>>], port: &ServicePort, family: FamilyChoice) -> Vec<Arc<Target>> {
    let Ok(protocol) = port.protocol() else { return Vec::new() };
    let target = |pod: &&Arc<Object<Pod>>| {
        let number = match &port.target_port {
            Some(IntOrString::String(name)) => pod.get()?.named_port(name, protocol)?,
            Some(IntOrString::Int(number)) if *number != 0 => u16::try_from(*number).ok()?,
            _ => port.port,
        };
        pod_target(pod, number, protocol, family)
    };
    pods.iter().filter_map(target).collect()
}

/// The nodes that run these pods.
pub fn nodes_of<'a>(reader: &Reader<'a>, pods: &[&Arc<Object<Pod>>]) -> Vec<&'a Arc<Object<Node>>> {
    let names: BTreeSet<_> = pods.iter().filter_map(|pod| pod.get()?.node.as_deref()).collect();
    names.into_iter().filter_map(|name| reader.nodes().named("", name)).collect()
}

/// As Kubernetes' service controller chooses: a node that is not ready or is cordoned stays.
pub fn takes_traffic(node: &Object<Node>) -> bool {
    let is_excluded = node.meta.label(EXCLUDED_NODE_LABEL).is_some_and(|value| value != "false");
    !is_excluded && !node.meta.terminating && node.get().is_some_and(|node| !node.is_condemned && node.ip().is_some())
}
