//! What a pool's `driver.service` amounts to, once its provider is taken into account.

use std::net::IpAddr;
use std::time::Duration;

use berth_actors::model::{Attributes, Protocol};

use super::providers::{Limit, NodePorts, Preset, RangesHold};
use crate::api::{IpFamily, Provider, ServiceSpec};

const USUAL_LISTS_PER_NAMESPACE: u32 = 2;

/// The Service that a handle, or an entry of a pool's `existing`, stands for.
pub fn service_name(handle: &Attributes) -> Option<&str> {
    handle.get("name").or(handle.get("id")).map(|name| name.trim()).filter(|name| !name.is_empty())
}

impl ServiceSpec {
    pub(crate) fn provider(&self) -> Provider {
        self.provider.unwrap_or_default()
    }

    pub(crate) fn preset(&self) -> Preset {
        self.provider().preset(&self.annotations)
    }

    /// The most listeners of a balancer, where the pool allows `max_listeners`.
    pub(crate) fn capped(&self, max_listeners: u32) -> u32 {
        match self.preset().limit {
            Some(Limit::Cap(cap)) => max_listeners.min(cap as u32),
            _ => max_listeners,
        }
    }

    /// Declared halves never come or go.
    pub(crate) fn has_whole_numbers(&self) -> bool {
        self.preset().merges_pairs && !self.declare_ports
    }

    pub(crate) fn firewall_rules(&self) -> Option<u32> {
        self.max_firewall_rules.or(self.preset().firewall_rules)
    }

    pub(crate) fn lists_per_namespace(&self) -> u32 {
        self.max_lists_per_namespace.unwrap_or(USUAL_LISTS_PER_NAMESPACE)
    }

    pub(crate) fn registration(&self) -> Result<Duration, String> {
        match &self.registration_delay {
            Some(delay) => Ok(Duration::from_millis(delay.millis()?.unsigned_abs())),
            None => Ok(self.preset().registration.unwrap_or_default()),
        }
    }

    pub(crate) fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().filter_map(|address| address.trim().parse().ok())
    }

    /// `None` leaves it to the cluster.
    pub(crate) fn family(&self) -> Option<IpFamily> {
        self.ip_family.or_else(|| self.ips().next().map(IpFamily::of))
    }

    pub(crate) fn class(&self) -> Option<&str> {
        self.load_balancer_class.as_deref().map(str::trim).or(self.preset().class).filter(|class| !class.is_empty())
    }

    /// Whether pods see their clients' addresses.
    pub(crate) fn keeps_client_addresses(&self) -> bool {
        self.agent || self.provider() == Provider::AwsIp
    }

    pub(crate) fn has_node_ports(&self) -> bool {
        self.node_ports.unwrap_or(self.preset().node_ports != NodePorts::OffUnlessAsked)
    }

    /// Why a Service's source ranges may not keep clients out, and what an operator can do.
    pub(crate) fn doubt_of_ranges(&self) -> Option<String> {
        let why = match (self.trust_source_ranges, self.preset().ranges) {
            (trust, _) if self.agent && trust != Some(false) => return None,
            (_, RangesHold::Nowhere) => "the pool's provider does not enforce sourceRanges",
            (Some(true), _) => return None,
            (Some(false), _) => {
                "the pool has trustSourceRanges: false, or a provider that does not enforce sourceRanges"
            }
            (None, RangesHold::Unknown) => {
                "Berth cannot know whether the provider enforces sourceRanges, and node ports bypass them; name the \
                 pool's provider, or set trustSourceRanges: true"
            }
            (None, RangesHold::AtTheAddress) if self.has_node_ports() => {
                "node ports bypass sourceRanges; give the pool nodePorts: false, or trustSourceRanges: true if no \
                 client can reach a node"
            }
            (None, RangesHold::AtTheAddress | RangesHold::Everywhere) => return None,
        };
        Some(why.into())
    }

    /// Whether only an operator can say if source ranges hold, and has not.
    pub(crate) fn are_ranges_undecided(&self) -> bool {
        self.trust_source_ranges.is_none() && self.preset().ranges != RangesHold::Nowhere
    }

    pub(crate) fn serves(&self, protocol: Protocol) -> bool {
        let is_listed = self.protocols.is_empty() || self.protocols.contains(&protocol.into());
        is_listed && (protocol == Protocol::Tcp || protocol == Protocol::Udp && self.preset().has_udp)
    }

    pub(crate) fn protocols(&self) -> Vec<Protocol> {
        [Protocol::Tcp, Protocol::Udp].into_iter().filter(|protocol| self.serves(*protocol)).collect()
    }
}
