//! A pool's `driver.service`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use berth_actors::model::{PortRules, Protocol};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::port::Port;
use super::providers::{NodePorts, Preset, Provider};
use crate::api::{Transport, is_default};
use crate::cluster::{IpFamily, Labels};

/// The cluster's own LoadBalancer Services. Every field is optional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceSpec {
    /// What serves the cluster's LoadBalancer Services; generic unless given. With static, Berth
    /// publishes one of addresses itself, and your network must bring it to the nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider: Provider,
    /// A new balancer asks for the first of these IP addresses that is unused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 64)))]
    pub addresses: Vec<String>,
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
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
    /// Labels for the Services.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// Lets a hostNetwork pod be a backend. Its owner can then publish any port of its node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_host_network: bool,
    /// Taken from the pool's `listener`, and logged with the rest.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub every_port: EveryPort,
}

/// The listener settings that a Service has only for all its ports together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EveryPort {
    pub source_ranges: Vec<String>,
    /// Whether a client stays with one pod.
    pub is_sticky: bool,
}

impl ServiceSpec {
    pub(super) fn preset(&self) -> Preset {
        self.provider.preset()
    }

    pub(super) fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().filter_map(|address| address.trim().parse().ok())
    }

    /// `None` leaves it to the cluster.
    pub(super) fn family(&self) -> Option<IpFamily> {
        self.ip_family.or_else(|| self.ips().next().map(IpFamily::of))
    }

    pub(super) fn class(&self) -> Option<&str> {
        self.load_balancer_class.as_deref().map(str::trim).or(self.preset().class).filter(|class| !class.is_empty())
    }

    pub(super) fn has_node_ports(&self) -> bool {
        self.node_ports.unwrap_or(self.preset().node_ports != NodePorts::OffUnlessAsked)
    }

    pub(super) fn serves(&self, protocol: Protocol) -> bool {
        let is_listed = self.protocols.is_empty() || self.protocols.contains(&protocol.into());
        matches!(protocol, Protocol::Tcp | Protocol::Udp) && is_listed
    }

    pub(super) fn protocols(&self) -> Vec<Protocol> {
        [Protocol::Tcp, Protocol::Udp].into_iter().filter(|protocol| self.serves(*protocol)).collect()
    }

    /// The ports that each Service lists whether or not anybody holds them.
    pub(super) fn declared(&self, rules: &PortRules) -> BTreeSet<Port> {
        let mut allowed = (rules.from..=rules.to).filter(|number| rules.allows(*number));
        let numbers: Vec<_> = match self.preset().anchors {
            _ if self.declare_ports => allowed.collect(),
            0 => Vec::new(),
            anchors => allowed.next_back().into_iter().chain(allowed.take(anchors - 1)).collect(),
        };
        let protocols = self.protocols();
        numbers
            .into_iter()
            .flat_map(|number| protocols.iter().map(move |&protocol| Port { number, protocol }))
            .collect()
    }
}
