//! Which open flows may go on. The rules judge only a flow's first packet.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use berth_actors::model::Protocol;

use super::args::Network;
use super::marks::HERE;
use super::mesh::Mesh;
use super::ports::{Port, node_port};
use super::rules::{Index, Subject};

/// An entry of the kernel's connection table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flow {
    pub protocol: Protocol,
    pub client: SocketAddr,
    /// Where the client sends to, as this node sees it.
    pub door: SocketAddr,
    pub backend: SocketAddr,
    pub mark: u32,
}

pub struct Judge<'a> {
    pub index: &'a Index,
    pub mesh: &'a Mesh,
    pub network: &'a Network,
    /// The addresses of this node's pods.
    pub pods: &'a BTreeSet<IpAddr>,
    /// Those of them whose sandbox is new. Every flow that leads there was meant for the last one.
    pub vacated: &'a BTreeSet<IpAddr>,
    /// The doors of the ports that have just gone, where kube-proxy may have begun flows.
    pub closed: &'a BTreeSet<Subject>,
}

impl Judge<'_> {
    pub fn must_end(&self, flow: &Flow) -> bool {
        let Flow { protocol, client, door, backend, mark } = *flow;
        let is_own = mark & self.network.marks.mask() != 0;
        let is_from_tunnel = door == backend;
        let subject = if is_from_tunnel { Subject::Backend(protocol, door) } else { self.subject_of(protocol, door) };
        let ports: Vec<_> = self.index.ports_of(subject).collect();
        // It is kube-proxy's, from before the agent had the port.
        let is_inherited =
            !is_from_tunnel && (ports.iter().any(|port| port.is_carried()) || self.closed.contains(&subject));
        let is_probe = door == SocketAddr::new(self.mesh.address, self.network.tunnel_port);
        if !is_own && !is_inherited || is_probe {
            return false;
        }
        let is_here = is_from_tunnel || mark & self.network.marks.mask() == self.network.marks.of(HERE);
        if is_here && self.vacated.contains(&backend.ip()) {
            return true;
        }
        let admits = |port: &&Arc<Port>| port.admits(client.ip());
        let listing: Vec<_> = ports.iter().copied().filter(|port| port.backend(backend).is_some()).collect();
        if !listing.is_empty() {
            return !listing.iter().any(admits);
        }
        // As under kube-proxy, a pod that is no backend now, say because it is not ready, keeps its TCP connections.
        // Its own node ends them when it has gone.
        let may_be_there = !is_here || self.pods.contains(&backend.ip());
        !(protocol == Protocol::Tcp && may_be_there && (is_from_tunnel || ports.iter().any(admits)))
    }

    /// A balancer's address can be a node's too.
    fn subject_of(&self, protocol: Protocol, door: SocketAddr) -> Subject {
        let exact = Subject::Door(protocol, door);
        let is_known = self.index.ports_of(exact).next().is_some() || self.closed.contains(&exact);
        let is_node_port = !is_known && self.mesh.hosts.contains(&door.ip());
        if is_node_port { Subject::Door(protocol, node_port(door.is_ipv4(), door.port())) } else { exact }
    }
}
