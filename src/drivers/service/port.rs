//! The names that tie a listener to a Service's port and to its slices.

use std::collections::BTreeSet;

use berth_actors::model::{ListenerKey, PortRules, Protocol};

use crate::api::ServiceSpec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port {
    pub number: u16,
    /// TCP or UDP.
    pub protocol: Protocol,
}

impl Port {
    /// `None` for an HTTP listener.
    pub fn of(key: &ListenerKey) -> Option<Self> {
        matches!(key.protocol, Protocol::Tcp | Protocol::Udp)
            .then_some(Self { number: key.port, protocol: key.protocol })
    }

    pub fn key(self) -> ListenerKey {
        ListenerKey::new(self.number, self.protocol)
    }

    /// Such as `udp-7001`. kube-proxy joins a slice to a port by this name.
    pub fn name(self) -> String {
        format!("{}-{}", if self.protocol == Protocol::Udp { "udp" } else { "tcp" }, self.number)
    }

    pub fn named(name: &str) -> Option<Self> {
        let (protocol, number) = name.split_once('-')?;
        let port = Self::of(&ListenerKey::new(number.parse().ok()?, protocol.to_uppercase().parse().ok()?))?;
        (port.name() == name).then_some(port)
    }

    /// The same number, with the other protocol.
    pub fn other_half(self) -> Self {
        Self { protocol: if self.protocol == Protocol::Udp { Protocol::Tcp } else { Protocol::Udp }, ..self }
    }

    /// The name of one of its slices: `edge-1-udp-7001`, then `edge-1-udp-7001-1` and so on.
    pub fn slice_name(self, service: &str, index: usize) -> String {
        match index {
            0 => format!("{service}-{}", self.name()),
            _ => format!("{service}-{}-{index}", self.name()),
        }
    }

    /// The Service and the port that a slice is for, if Berth would give a slice this name.
    pub fn of_slice(slice: &str) -> Option<(&str, Self)> {
        fn of_first(slice: &str) -> Option<(&str, Port)> {
            let (service, _) = slice.rsplit_once('-')?.0.rsplit_once('-')?;
            Some((service, Port::named(&slice[service.len() + 1..])?))
        }
        of_first(slice).or_else(|| {
            let (first, index) = slice.rsplit_once('-')?;
            index.parse::<usize>().ok()?;
            of_first(first)
        })
    }
}

impl ServiceSpec {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_is_known_by_its_name() {
        let port = Port { number: 7001, protocol: Protocol::Udp };
        for index in [0, 1, 12] {
            assert_eq!(Port::of_slice(&port.slice_name("edge-1", index)), Some(("edge-1", port)));
        }
        assert_eq!(Port::of_slice("edge-10-udp-7001"), Some(("edge-10", port)));
        for other in ["edge-1-x7k2p", "udp-7001", "edge-1-udp-07001", "edge-1-http-80", "edge-1-udp-7001-x"] {
            assert_eq!(Port::of_slice(other), None, "{other}");
        }
    }
}
