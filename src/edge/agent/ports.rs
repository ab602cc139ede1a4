//! A port as this node has to carry it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use berth_actors::model::{Protocol, SourceRanges};

use super::contract::Terms;
use super::marks::{HERE, OUTSIDE};
use super::mesh::Mesh;
use super::objects::{Endpoint, Objects, PortName};

const MAX_WEIGHT: u8 = 100;

#[derive(Debug, PartialEq)]
pub struct Port {
    pub name: PortName,
    /// `None` while kube-proxy carries it. The flows that the agent has begun go on all the same.
    pub claim: Option<Box<str>>,
    pub protocol: Protocol,
    /// Where clients reach it: at the balancer's addresses, the cluster IP and the node port.
    pub doors: Vec<SocketAddr>,
    pub ranges: SourceRanges,
    pub is_sticky: bool,
    /// In the order of their addresses, which is the same on every node.
    pub backends: Vec<Backend>,
}

#[derive(Debug, PartialEq)]
pub struct Backend {
    pub address: SocketAddr,
    /// The number in the marks of its flows.
    pub place: u32,
    pub weight: u8,
    pub is_terminating: bool,
    pub is_reachable: bool,
}

/// The door that stands for this number at every node.
pub fn node_port(is_ipv4: bool, number: u16) -> SocketAddr {
    if is_ipv4 { (Ipv4Addr::UNSPECIFIED, number).into() } else { (Ipv6Addr::UNSPECIFIED, number).into() }
}

/// All that decides a port.
pub struct Facts<'a> {
    pub objects: &'a Objects,
    pub mesh: &'a Mesh,
    pub unreachable: &'a BTreeSet<u32>,
}

impl Facts<'_> {
    /// `None` for a port that has no slice, or that its Service lacks.
    pub fn port(&self, name: &PortName) -> Option<Arc<Port>> {
        let service = self.objects.services.get(&*name.service)?;
        let entry = service.ports.get(&name.port)?;
        let slices: Vec<_> = self.objects.slices_of(name).collect();
        let terms: Vec<_> = slices.iter().filter_map(|slice| slice.terms.as_deref()).collect();
        // While an edit is on its way through the slices, the ranges of all of them hold.
        let ranges = terms.iter().map(|terms| terms.source_ranges.clone()).reduce(|all, own| all.within(&own));

        let mut backends = BTreeMap::new();
        for slice in &slices {
            let found = slice.endpoints.iter().filter_map(|endpoint| self.backend(endpoint, slice.terms.as_deref()));
            backends.extend(found.filter(|it| it.address.is_ipv4() == service.is_ipv4).map(|it| (it.address, it)));
        }
        let node_port = entry.node_port.map(|number| node_port(service.is_ipv4, number));
        let doors = service.addresses.iter().map(|address| SocketAddr::new(*address, entry.number)).chain(node_port);
        Some(Arc::new(Port {
            name: slices.first()?.of.clone(),
            claim: terms.first().map(|terms| terms.claim.as_str().into()),
            protocol: entry.protocol,
            doors: doors.collect::<BTreeSet<_>>().into_iter().collect(),
            ranges: ranges.unwrap_or_else(|| service.ranges.clone()),
            is_sticky: terms.iter().any(|terms| terms.sticky),
            backends: backends.into_values().collect(),
        }))
    }

    fn backend(&self, endpoint: &Endpoint, terms: Option<&Terms>) -> Option<Backend> {
        let ip = endpoint.address.ip();
        let place = match &endpoint.pod {
            None => OUTSIDE,
            // This node knows that its pod has gone, whether or not a Berth runs.
            Some((node, uid)) if **node == self.mesh.node => {
                self.objects.pods.get(&**uid)?.ips.contains(&ip).then_some(HERE)?
            }
            Some((node, _)) => self.mesh.peers.get(&**node)?.number,
        };
        Some(Backend {
            address: endpoint.address,
            place,
            weight: terms.and_then(|terms| terms.weights.get(&ip)).map_or(1, |weight| MAX_WEIGHT.min(*weight)),
            is_terminating: terms.is_some_and(|terms| terms.terminating.contains(&ip)),
            is_reachable: !self.unreachable.contains(&place),
        })
    }
}

impl Port {
    pub fn is_carried(&self) -> bool {
        self.claim.is_some()
    }

    pub fn admits(&self, client: IpAddr) -> bool {
        self.ranges.admit_everyone() || self.ranges.0.iter().any(|network| network.contains(&client))
    }

    pub fn backend(&self, address: SocketAddr) -> Option<&Backend> {
        self.backends.get(self.backends.binary_search_by_key(&address, |backend| backend.address).ok()?)
    }

    /// A new flow goes to any of these with the same chance. Each backend has as many as its weight calls for.
    ///
    /// A backend that terminates, or cannot be reached, has some only if there is no better one.
    pub fn slots(&self) -> Vec<SocketAddr> {
        let drawbacks = |backend: &Backend| (!backend.is_reachable, backend.is_terminating);
        let mut chosen: Vec<_> = self.backends.iter().filter(|backend| backend.weight > 0).collect();
        let least = chosen.iter().map(|backend| drawbacks(backend)).min();
        chosen.retain(|backend| Some(drawbacks(backend)) == least);
        let unit = (1..=MAX_WEIGHT).rfind(|unit| chosen.iter().all(|backend| backend.weight % unit == 0)).unwrap_or(1);
        chosen.iter().flat_map(|backend| std::iter::repeat_n(backend.address, (backend.weight / unit).into())).collect()
    }

    /// Whether some flow that this allows cannot go on under `next`.
    pub fn ends_flows_for(&self, next: Option<&Self>) -> bool {
        next.is_none_or(|next| {
            !next.ranges.covers(&self.ranges)
                || self.doors.iter().any(|door| !next.doors.contains(door))
                || self.backends.iter().any(|backend| next.backend(backend.address).is_none())
        })
    }
}
