//! What a pool's `driver.service` amounts to, once its provider is taken into account.

use std::net::IpAddr;

use berth_actors::model::{Attributes, Protocol};

use super::providers::{NodePorts, Preset, RangesHold};
use crate::api::{IpFamily, ServiceSpec};

/// The Service that a handle, or an entry of a pool's `existing`, stands for.
pub fn service_name(handle: &Attributes) -> Option<&str> {
    handle.get("name").or(handle.get("id")).map(|name| name.trim()).filter(|name| !name.is_empty())
}

impl ServiceSpec {
    pub(crate) fn preset(&self) -> Preset {
        self.provider.preset()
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

    pub(crate) fn has_node_ports(&self) -> bool {
        self.node_ports.unwrap_or(self.preset().node_ports != NodePorts::OffUnlessAsked)
    }

    /// Why a Service's source ranges may not keep clients out, and what an operator can do.
    pub(crate) fn doubt_of_ranges(&self) -> Option<String> {
        let why = match (self.trust_source_ranges, self.preset().ranges) {
            (Some(true), _) => return None,
            (Some(false), _) => "the pool has trustSourceRanges: false",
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

    pub(crate) fn serves(&self, protocol: Protocol) -> bool {
        let is_listed = self.protocols.is_empty() || self.protocols.contains(&protocol.into());
        matches!(protocol, Protocol::Tcp | Protocol::Udp) && is_listed
    }

    pub(crate) fn protocols(&self) -> Vec<Protocol> {
        [Protocol::Tcp, Protocol::Udp].into_iter().filter(|protocol| self.serves(*protocol)).collect()
    }
}
