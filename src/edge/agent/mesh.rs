//! This node, and the others that its tunnel leads to.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::args::Network;
use super::marks::FIRST_PEER;
use super::objects::Node;

#[derive(Clone, Debug, PartialEq)]
pub struct Mesh {
    pub node: String,
    /// Its end of the tunnel.
    pub address: IpAddr,
    /// The addresses of all nodes, which is where node ports are.
    pub hosts: BTreeSet<IpAddr>,
    /// By the names of their nodes.
    pub peers: BTreeMap<String, Peer>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub address: IpAddr,
    pub mac: String,
    /// Its flows have this in their marks, so it never changes.
    pub number: u32,
    pub is_live: bool,
}

/// The hardware address of a node's end of the tunnel, which every node can work out.
pub fn mac(address: IpAddr, network: &Network) -> String {
    let hash = Sha256::digest(format!("{address} {}", network.tunnel_port));
    hash[..5].iter().fold("02".to_owned(), |mac, byte| format!("{mac}:{byte:02x}"))
}

impl Mesh {
    /// `numbers` are those that the kernel has, by hardware address. A node for which none is left is no peer.
    pub fn of(
        node: &str,
        nodes: &BTreeMap<String, Node>,
        numbers: &BTreeMap<String, u32>,
        network: &Network,
    ) -> Result<Self> {
        let own = nodes.get(node).with_context(|| format!("there is no Node named {node:?}; check --node"))?;
        let address = *own.addresses.first().with_context(|| format!("the Node {node} has no IP address"))?;

        let taken: BTreeSet<_> = numbers.values().copied().collect();
        let possible = FIRST_PEER..=network.marks.last();
        // A number that has just been given up comes last, since flows may still have it.
        let after_highest = possible.clone().filter(|number| taken.last().is_none_or(|last| number > last));
        let below_highest = possible.clone().filter(|number| taken.last().is_some_and(|last| number < last));
        let mut free = after_highest.chain(below_highest).filter(|number| !taken.contains(number));

        let mut by_address = BTreeMap::new();
        let mut peers = BTreeMap::new();
        for (name, other) in nodes {
            let of_family = other.addresses.iter().find(|other| other.is_ipv4() == address.is_ipv4());
            let Some(&address) = of_family.filter(|other| **other != address) else { continue };
            let mac = mac(address, network);
            // A node that was replaced can share its address with the new one for a while.
            let known = by_address.get(&address).or(numbers.get(&mac).filter(|number| possible.contains(number)));
            let Some(number) = known.copied().or_else(|| free.next()) else { continue };
            by_address.insert(address, number);
            peers.insert(name.clone(), Peer { address, mac, number, is_live: other.is_live });
        }
        let hosts = nodes.values().flat_map(|node| &node.addresses).copied().collect();
        Ok(Self { node: node.to_owned(), address, hosts, peers })
    }

    pub fn numbers(&self) -> BTreeMap<String, u32> {
        self.peers.values().map(|peer| (peer.mac.clone(), peer.number)).collect()
    }
}
