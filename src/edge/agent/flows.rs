//! Which open flows may go on. The rules judge only a flow's first packet.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use berth_actors::model::Protocol;

use super::args::Network;
use super::mesh::Mesh;
use super::ports::node_port;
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

/// The flows from one door to one backend: all of them, or those of one client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flows {
    pub protocol: Protocol,
    pub door: SocketAddr,
    pub backend: SocketAddr,
    pub client: Option<IpAddr>,
}

pub struct Judge<'a> {
    pub index: &'a Index,
    pub mesh: &'a Mesh,
    pub network: &'a Network,
    /// The doors of the ports that have just gone, where kube-proxy may have begun flows.
    pub closed: &'a BTreeSet<Subject>,
}

impl Judge<'_> {
    /// `None` if the flow may go on.
    pub fn to_end(&self, flow: &Flow) -> Option<Flows> {
        let Flow { protocol, client, door, backend, mark } = *flow;
        let is_own = mark & self.network.marks.mask() != 0;
        let is_from_tunnel = door == backend;
        let subject = if is_from_tunnel { Subject::Backend(protocol, door) } else { self.subject_of(protocol, door) };
        let mut ports: Vec<_> = self.index.ports_of(subject).collect();
        // It is kube-proxy's, from before the agent had the port.
        let is_inherited =
            !is_from_tunnel && (ports.iter().any(|port| port.is_carried()) || self.closed.contains(&subject));
        let is_probe = door == SocketAddr::new(self.mesh.address, self.network.tunnel_port);
        if !is_own && !is_inherited || is_probe {
            return None;
        }
        ports.retain(|port| port.backend(backend).is_some());
        let client = (!ports.is_empty()).then_some(client.ip());
        let may_go_on = client.is_some_and(|client| ports.iter().any(|port| port.admits(client)));
        (!may_go_on).then_some(Flows { protocol, door, backend, client })
    }

    /// A balancer's address can be a node's too.
    fn subject_of(&self, protocol: Protocol, door: SocketAddr) -> Subject {
        let exact = Subject::Door(protocol, door);
        let is_known = self.index.ports_of(exact).next().is_some() || self.closed.contains(&exact);
        let is_node_port = !is_known && self.mesh.hosts.contains(&door.ip());
        if is_node_port { Subject::Door(protocol, node_port(door.is_ipv4(), door.port())) } else { exact }
    }
}
