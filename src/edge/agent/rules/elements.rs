//! What the maps and sets hold.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr};

use berth_actors::model::{Protocol, SourceRanges};
use ipnet::IpNet;
use sha2::{Digest, Sha256};

use super::index::{Index, Subject};
use crate::edge::agent::arrivals::Doubts;
use crate::edge::agent::marks::{HERE, Marks};
use crate::edge::agent::mesh::Mesh;
use crate::edge::agent::ports::Port;

pub const SETTLED_SET: &str = "settled";

/// By the name of their set, and their key in it.
pub type Elements = BTreeMap<(String, String), Value>;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// Of an element of a set.
    None,
    Backend(SocketAddr),
    Jump(Chain),
    /// The rest of the chain that looked it up is skipped.
    Goto(Chain),
}

/// A chain that exists while an element leads to it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chain {
    /// Refuses a client outside these networks. With none, it refuses nobody.
    List(Vec<IpNet>),
    /// Sends a flow to one of its door's slots.
    Pick { slots: usize, is_sticky: bool },
    /// Marks a flow with this number.
    Flow(u32),
    /// Marks a packet with it.
    Send(u32),
    /// Admits a flow from this peer, and has its replies go back there.
    Receive(u32),
}

/// A set whose elements count for each door.
#[derive(Clone, Copy, Debug, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Counter {
    Opened,
    Refused,
    Received,
    Sent,
}

/// The name of the chain.
impl Display for Chain {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List(networks) => write!(out, "list_{}", hex::encode(&Sha256::digest(format!("{networks:?}"))[..16])),
            Self::Pick { slots, is_sticky } => write!(out, "{}_{slots}", if *is_sticky { "hash" } else { "draw" }),
            Self::Flow(number) => write!(out, "flow_{number}"),
            Self::Send(number) => write!(out, "send_{number}"),
            Self::Receive(number) => write!(out, "receive_{number}"),
        }
    }
}

impl Chain {
    fn list(ranges: &SourceRanges) -> Self {
        Self::List(if ranges.admit_everyone() { Vec::new() } else { IpNet::aggregate(&ranges.0) })
    }
}

fn named(set: impl Display, ip: IpAddr) -> String {
    format!("{set}{}", if ip.is_ipv4() { 4 } else { 6 })
}

fn transport(protocol: Protocol) -> &'static str {
    if protocol == Protocol::Udp { "udp" } else { "tcp" }
}

fn key_of(protocol: Protocol, socket: SocketAddr) -> String {
    format!("{} . {} . {}", socket.ip(), transport(protocol), socket.port())
}

pub fn of_subject(subject: Subject, index: &Index) -> Elements {
    let mut ports = index.ports_of(subject).filter(|port| port.is_carried()).peekable();
    let Some(&first) = ports.peek() else { return Elements::new() };
    match subject {
        Subject::Door(_, door) => of_door(door, first),
        Subject::Host(ip) => of_host(ip, first),
        Subject::Backend(protocol, backend) => {
            // A flow from the tunnel does not say by which port it came.
            let mut admitted = first.ranges.clone();
            for port in ports.take_while(|_| !first.ranges.admit_everyone()) {
                if !admitted.covers(&port.ranges) {
                    admitted = admitted.or(&port.ranges);
                }
            }
            [((named("backends", backend.ip()), key_of(protocol, backend)), Value::Goto(Chain::list(&admitted)))].into()
        }
    }
}

fn of_door(door: SocketAddr, port: &Port) -> Elements {
    let entry = |set: &dyn Display| (named(set, door.ip()), key_of(port.protocol, door));
    let counters = <Counter as strum::VariantArray>::VARIANTS.iter();
    let mut elements: Elements = counters.map(|counter| (entry(counter), Value::None)).collect();
    if !port.ranges.admit_everyone() {
        elements.insert(entry(&"lists"), Value::Jump(Chain::list(&port.ranges)));
    }
    let slots = port.slots();
    if !slots.is_empty() {
        elements.insert(entry(&"picks"), Value::Jump(Chain::Pick { slots: slots.len(), is_sticky: port.is_sticky }));
    }
    for (slot, backend) in slots.into_iter().enumerate() {
        let set = named(format!("slots_{}", transport(port.protocol)), door.ip());
        elements.insert((set, format!("{} . {} . {slot}", door.ip(), door.port())), Value::Backend(backend));
    }
    elements
}

fn of_host(ip: IpAddr, port: &Port) -> Elements {
    let first = port.backends.partition_point(|backend| backend.address.ip() < ip);
    let Some(backend) = port.backends.get(first) else { return Elements::new() };
    let mut elements =
        Elements::from([((named("places", ip), ip.to_string()), Value::Jump(Chain::Flow(backend.place)))]);
    if backend.place == HERE {
        elements.insert((named("hairpins", ip), format!("{ip} . {ip}")), Value::None);
    }
    elements
}

pub fn of_mesh(mesh: &Mesh, marks: Marks, doubts: &Doubts) -> Elements {
    let mut elements: Elements =
        mesh.hosts.iter().map(|ip| ((named("hosts", *ip), ip.to_string()), Value::None)).collect();
    elements.extend(doubts.early.iter().map(|ip| ((named("early", *ip), ip.to_string()), Value::None)));
    elements.extend(doubts.settled.iter().map(|pod| ((SETTLED_SET.into(), pod.to_string()), Value::None)));
    for peer in mesh.peers.values() {
        elements.insert((named("nodes", peer.address), peer.address.to_string()), Value::None);
        elements.insert(("senders".into(), peer.mac.clone()), Value::Goto(Chain::Receive(peer.number)));
        elements.insert(("sends".into(), marks.of(peer.number).to_string()), Value::Jump(Chain::Send(peer.number)));
        if doubts.unheard.contains(&peer.number) {
            elements.insert(("unheard".into(), peer.mac.clone()), Value::None);
        }
        for ip in doubts.unknown.get(&peer.number).into_iter().flatten() {
            elements.insert((named("unknown", *ip), format!("{} . {ip}", peer.mac)), Value::None);
        }
    }
    elements
}
