use berth_actors::model::Protocol;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{Condition, ListenerSettings, is_default};

/// Which ports are wanted, for what, and from which pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, JsonSchema)]
#[kube(group = "berth.dev", version = "v1alpha1", kind = "PortClaim", namespaced, status = "PortClaimStatus")]
#[kube(category = "berth", doc = "A request for public ports on a shared load balancer.")]
#[kube(printcolumn(name = "Pool", type_ = "string", json_path = ".spec.pool"))]
#[kube(printcolumn(name = "Address", type_ = "string", json_path = ".status.endpoints[0].address"))]
#[kube(printcolumn(name = "Ports", type_ = "string", json_path = ".status.ports"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#))]
// A column shows its first match, so a port that is dead does not read "Serving". Without the space
// after the bracket, Kubernetes would take the list for one filter.
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = r#".status.conditions[ ?(@.type=="DriverReachable"),?(@.type=="BackendsRegistered"),?(@.type=="BackendsAvailable"),?(@.type=="AgentAvailable"),?(@.type=="Ready")].reason"#
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Balancer", type_ = "string", priority = 1, json_path = ".status.endpoints[0].balancer"))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    priority = 1,
    json_path = r#".status.conditions[ ?(@.type=="DriverReachable"),?(@.type=="BackendsRegistered"),?(@.type=="BackendsAvailable"),?(@.type=="AgentAvailable"),?(@.type=="Ready")].message"#
))]
#[serde(rename_all = "camelCase")]
pub struct PortClaimSpec {
    /// The BalancerPool to claim from.
    #[schemars(length(min = 1, max = 253))]
    pub pool: String,
    /// What receives the traffic. The claim keeps its ports while its target comes and goes.
    pub target: ClaimTarget,
    /// The ports to publish; all of the target's unless given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub ports: Vec<ClaimPort>,
    /// Overrides the pool's listener settings. It can only narrow sourceRanges.
    #[serde(default, skip_serializing_if = "is_default")]
    pub listener: ListenerSettings,
    /// The IP address or host name that its balancer must have. With alsoPools, it is that in pool,
    /// or else one for each pool, in order and with commas between.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub address: Option<String>,
    /// Further pools in which it gets the same numbers. It is granted in all of them or in none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 3), inner(length(min = 1, max = 253)))]
    pub also_pools: Vec<String>,
}

impl PortClaimSpec {
    /// A claim for all of the target's ports, which asks for nothing else.
    pub(crate) fn new(pool: String, target: ClaimTarget) -> Self {
        Self {
            pool,
            target,
            ports: Vec::new(),
            listener: ListenerSettings::default(),
            address: None,
            also_pools: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClaimTarget {
    /// Service or Pod.
    pub kind: TargetKind,
    /// Its name, in the claim's namespace.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum TargetKind {
    Service,
    Pod,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimPort {
    /// The Service's port, or the Pod's container port, by its number or its name.
    #[schemars(schema_with = "number_or_name")]
    pub port: OwnPort,
    /// TCP or UDP. A port that is given by name has its own.
    #[serde(default)]
    pub protocol: Transport,
    /// This public number or none. Without it, `port` is tried first and shifted if it is taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub external_port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a port must be a number from 1 to 65535, or a name")]
pub enum OwnPort {
    Number(u16),
    Name(String),
}

fn number_or_name(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "minimum": 1, "maximum": 65535, "minLength": 1, "maxLength": 63})
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Transport {
    #[default]
    Tcp,
    Udp,
}

impl From<Transport> for Protocol {
    fn from(transport: Transport) -> Self {
        if transport == Transport::Udp { Self::Udp } else { Self::Tcp }
    }
}

impl From<Protocol> for Transport {
    fn from(protocol: Protocol) -> Self {
        if protocol == Protocol::Udp { Self::Udp } else { Self::Tcp }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PortClaimStatus {
    /// Where the ports are served. During a move, each port is listed on both balancers, the new one first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<Endpoint>,
    /// The endpoints in short, as EXTERNAL:OWN/PROTOCOL.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub ports: String,
    /// Ready: every port is granted and its listener confirmed. The others, such as
    /// BackendsAvailable and DriverReachable, appear only while they are False.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    /// The port's name in the target, or its number.
    pub name: String,
    /// TCP or UDP.
    pub protocol: String,
    /// The target's own port.
    pub port: u16,
    /// The balancer's IP address or host name, if the driver gave one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub address: String,
    /// The port that clients connect to.
    pub external_port: u16,
    /// The Balancer that serves it.
    pub balancer: String,
    /// The claim's DNS name, if its pool gives names. It follows a move.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub host: String,
    /// Whether the claim is moving away from it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leaving: bool,
}
