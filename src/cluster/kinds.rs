//! What Berth keeps of the other kinds.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use berth_actors::model::{ObjectRef, Protocol};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, NodeAddress, ServiceStatus, SessionAffinityConfig};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Body, FamilyChoice, Labels, NODE_PORTS, Object, every_node};
use crate::api::{IpFamily, LOAD_BALANCER_CLASS, is_for_berth, is_for_provider};
use crate::support::without_byte_order_mark;

pub(super) fn protocol(name: Option<&str>) -> Result<Protocol, &str> {
    match name.unwrap_or("TCP") {
        "TCP" => Ok(Protocol::Tcp),
        "UDP" => Ok(Protocol::Udp),
        other => Err(other),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Service {
    #[serde(rename = "type")]
    pub kind: String,
    pub ports: Vec<ServicePort>,
    pub selector: Arc<Labels>,
    #[serde(rename = "clusterIP")]
    pub cluster_ip: String,
    #[serde(rename = "clusterIPs")]
    pub cluster_ips: Vec<String>,
    #[serde(rename = "loadBalancerIP")]
    pub load_balancer_ip: Option<String>,
    #[serde(rename = "externalIPs")]
    pub external_ips: Vec<String>,
    pub ip_families: Vec<IpFamily>,
    pub external_traffic_policy: Option<String>,
    pub load_balancer_class: Option<String>,
    pub load_balancer_source_ranges: Vec<String>,
    pub publish_not_ready_addresses: bool,
    pub session_affinity: Option<Box<str>>,
    pub session_affinity_config: Option<SessionAffinityConfig>,
    pub ip_family_policy: Option<Box<str>>,
    #[serde(skip)]
    pub ingress: Vec<LoadBalancerIngress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServicePort {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_port: Option<IntOrString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_protocol: Option<String>,
}

impl ServicePort {
    /// The error is the name of a protocol that Berth does not balance.
    pub fn protocol(&self) -> Result<Protocol, &str> {
        protocol(self.protocol.as_deref())
    }
}

impl Service {
    /// The names that external-dns points at the addresses in its status.
    pub const HOST_NAME_ANNOTATION: &str = "external-dns.alpha.kubernetes.io/hostname";

    /// A `loadBalancerClass` in Berth's name that is not Berth's.
    pub fn unknown_class(&self) -> Option<&str> {
        self.load_balancer_class.as_deref().filter(|class| is_for_berth(class) && *class != LOAD_BALANCER_CLASS)
    }

    pub fn has_berths_class(&self) -> bool {
        self.load_balancer_class.as_deref() == Some(LOAD_BALANCER_CLASS)
    }

    /// Whether it asks some provider for a load balancer.
    pub fn has_own_balancer(&self) -> bool {
        self.kind == "LoadBalancer" && !self.has_berths_class()
    }

    /// The IP addresses and host names in its status.
    pub fn addresses(&self) -> impl Iterator<Item = &String> {
        self.ingress.iter().filter_map(|entry| entry.ip.as_ref().or(entry.hostname.as_ref()))
    }

    pub fn is_headless(&self) -> bool {
        self.cluster_ip == "None"
    }

    /// Its EndpointSlices hold the addresses of its first family.
    pub fn family_choice(&self) -> FamilyChoice {
        self.ip_families.first().map_or(FamilyChoice::First, |family| FamilyChoice::Prefer(*family))
    }

    pub fn is_sticky(&self) -> bool {
        self.session_affinity.as_deref() == Some("ClientIP")
    }

    pub fn is_local(&self) -> bool {
        self.external_traffic_policy.as_deref() == Some("Local")
    }

    pub fn port(&self, number: u16, protocol: Protocol) -> Option<&ServicePort> {
        self.ports.iter().find(|port| port.port == number && port.protocol() == Ok(protocol.transport()))
    }
}

impl Body for Service {
    type Spec = Self;
    type Status = ServiceStatus;

    fn project(spec: Option<Self>, status: Option<ServiceStatus>, _: &RawValue) -> Result<Self, String> {
        let ingress = status.and_then(|status| status.load_balancer?.ingress).unwrap_or_default();
        let mut service = Self { ingress, ..spec.unwrap_or_default() };
        service.ports.shrink_to_fit();
        Ok(service)
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self == other
    }

    fn owned_ips(&self) -> Vec<IpAddr> {
        let published = self.ingress.iter().filter_map(|entry| entry.ip.as_ref());
        self.cluster_ips.iter().chain(&self.external_ips).chain(published).filter_map(|ip| ip.parse().ok()).collect()
    }

    fn referents(&self, _namespace: &str) -> Vec<ObjectRef> {
        let is_unusual = self.ports.iter().filter_map(|port| port.node_port).any(|port| !NODE_PORTS.contains(&port));
        Vec::from_iter(is_unusual.then(every_node))
    }

    fn is_stray(service: &Object<Self>) -> bool {
        service.meta.has_stray_keys() || service.get().and_then(Self::unknown_class).is_some()
    }

    /// The clouds' controllers are set up through annotations.
    fn keeps_annotation(key: &str) -> bool {
        let prefixes = ["service.", "kubernetes.io/", Self::HOST_NAME_ANNOTATION];
        is_for_berth(key) || is_for_provider(key) || prefixes.iter().any(|prefix| key.starts_with(prefix))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub addresses: Vec<NodeAddress>,
    /// The cluster autoscaler is about to remove it.
    pub is_condemned: bool,
    /// Its kubelet says that it is ready.
    pub is_live: bool,
    /// The start of its provider id, such as `aws`.
    pub cloud: Box<str>,
    pub kubelet_version: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeFields {
    taints: Vec<Taint>,
    addresses: Vec<NodeAddress>,
    conditions: Vec<NodeCondition>,
    #[serde(rename = "providerID")]
    provider_id: String,
    #[serde(rename = "nodeInfo")]
    info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

#[derive(Deserialize)]
struct Taint {
    key: String,
}

impl Node {
    pub fn ip(&self) -> Option<&str> {
        self.ip_by(FamilyChoice::First)
    }

    pub fn ip_by(&self, choice: FamilyChoice) -> Option<&str> {
        let of = |kind: &'static str| self.addresses.iter().filter(move |address| address.type_ == kind);
        choice.pick(of("InternalIP").chain(of("ExternalIP")).map(|address| address.address.as_str()))
    }
}

impl Body for Node {
    type Spec = NodeFields;
    type Status = NodeFields;

    fn project(spec: Option<NodeFields>, status: Option<NodeFields>, _: &RawValue) -> Result<Self, String> {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        Ok(Self {
            addresses: status.addresses,
            is_live: status.conditions.iter().any(|condition| condition.kind == "Ready" && condition.status == "True"),
            is_condemned: spec.taints.iter().any(|taint| taint.key == "ToBeDeletedByClusterAutoscaler"),
            cloud: spec.provider_id.split([':', '.']).next().unwrap_or_default().into(),
            kubelet_version: status.info.kubelet_version,
        })
    }

    fn owned_ips(&self) -> Vec<IpAddr> {
        self.addresses.iter().filter_map(|entry| entry.address.parse().ok()).collect()
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self == other
    }
}

/// Only its labels matter.
#[derive(Debug)]
pub struct Namespace;

impl Body for Namespace {
    type Spec = IgnoredAny;
    type Status = IgnoredAny;

    fn project(_: Option<IgnoredAny>, _: Option<IgnoredAny>, _: &RawValue) -> Result<Self, String> {
        Ok(Self)
    }

    fn decides_alike(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatefulSet {
    pub service_name: String,
    pub selector: LabelSelector,
    replicas: Option<u32>,
    ordinals: Ordinals,
    template: Template,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Template {
    metadata: TemplateMeta,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct TemplateMeta {
    annotations: Labels,
}

impl StatefulSet {
    pub fn has_ordinal(&self, ordinal: u32) -> bool {
        ordinal.checked_sub(self.ordinals.start).is_some_and(|index| index < self.replicas.unwrap_or(1))
    }

    /// Berth's annotations on the pods that it makes.
    pub fn pod_annotations(&self) -> &Labels {
        &self.template.metadata.annotations
    }
}

impl Body for StatefulSet {
    type Spec = Self;
    type Status = IgnoredAny;

    fn project(spec: Option<Self>, _: Option<IgnoredAny>, _: &RawValue) -> Result<Self, String> {
        let mut set = spec.unwrap_or_default();
        set.template.metadata.annotations.retain(|key, _| Self::keeps_annotation(key));
        Ok(set)
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self == other
    }
}

/// An Agones game server.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GameServer {
    state: String,
}

impl GameServer {
    /// Whether players are on it, or have been promised it.
    pub fn is_in_use(&self) -> bool {
        matches!(self.state.as_str(), "Allocated" | "Reserved")
    }
}

impl Body for GameServer {
    type Spec = IgnoredAny;
    type Status = Self;

    fn project(_: Option<IgnoredAny>, status: Option<Self>, _: &RawValue) -> Result<Self, String> {
        Ok(status.unwrap_or_default())
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self == other
    }
}

/// A Secret's keys and values.
pub type SecretData = BTreeMap<String, String>;

/// It has no `Debug`, so that it cannot end up in a log line.
pub struct Secret(pub Arc<SecretData>);

impl Body for Secret {
    type Spec = IgnoredAny;
    type Status = IgnoredAny;

    fn project(_: Option<IgnoredAny>, _: Option<IgnoredAny>, raw: &RawValue) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Wire {
            data: Option<BTreeMap<String, ByteString>>,
        }
        let wire: Wire = serde_json::from_str(raw.get()).map_err(|_| "its data is not base64")?;
        let text =
            |(key, ByteString(bytes))| Some((key, without_byte_order_mark(str::from_utf8(&bytes).ok()?).to_owned()));
        Ok(Self(Arc::new(wire.data.into_iter().flatten().filter_map(text).collect())))
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}
