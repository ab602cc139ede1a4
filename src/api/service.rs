//! A pool's `driver.service`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Duration, IpFamily, Transport, is_default};

/// The cluster's own LoadBalancer Services. Every field is optional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceSpec {
    /// What serves the cluster's LoadBalancer Services. Unless it is given, a new pool recognises it. With
    /// static, Berth publishes one of addresses itself, and your network must bring it to the nodes.
    #[serde(default, skip_serializing_if = "is_generic")]
    pub provider: Option<Provider>,
    /// A new balancer asks for the first of these IP addresses that is unused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 64)))]
    pub addresses: Vec<String>,
    /// Has the node agents carry the ports in kube-proxy's place. Pods then see their clients' addresses, and each
    /// port has its own source ranges.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent: bool,
    /// Lists the pool's whole range on each Service from the start, so that a claim changes no Service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub declare_ports: bool,
    /// The protocols that may be claimed; TCP and UDP unless given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 2))]
    pub protocols: Vec<Transport>,
    /// The family of the balancers' addresses; that of addresses, or else the cluster's first, unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ip_family: Option<IpFamily>,
    /// Whether each port gets a node port; as the provider needs unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_ports: Option<bool>,
    /// The Services' class; the provider's unless given, and none if empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317))]
    pub load_balancer_class: Option<String>,
    /// Annotations for the Services.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Labels for the Services.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Says whether the provider enforces source ranges and no client can reach a node port. Where Berth cannot know
    /// that, it opens a restricted port only if this is true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trust_source_ranges: Option<bool>,
    /// Lets a hostNetwork pod be a backend. Its owner can then publish any port of its node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_host_network: bool,
    /// How many balancers the source ranges of one namespace's claims may take; 2 unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_lists_per_namespace: Option<u32>,
    /// The rules that a balancer's firewall may have, if your quota is not the provider's usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_firewall_rules: Option<u32>,
    /// How long the provider takes to send traffic to a new pod; 3m for aws-ip unless given, and otherwise none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub registration_delay: Option<Duration>,
}

/// In the log, a driver that names no provider is a generic one.
fn is_generic(provider: &Option<Provider>) -> bool {
    provider.is_none_or(|provider| provider == Provider::Generic)
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Provider {
    #[default]
    Generic,
    Static,
    Metallb,
    Cilium,
    KubeVip,
    K3s,
    Aws,
    AwsIp,
    Gke,
    Azure,
    Hetzner,
    Digitalocean,
    Oci,
}
