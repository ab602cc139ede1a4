//! When this node's pods got their IPs, and so which of them a peer's rules may take for an earlier pod.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};

use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::objects::Pod;
use super::peers::Peers;

/// Stands for one pod at one IP. It has this form so that a set of nftables can keep it for the next agent.
pub type Fingerprint = Ipv6Addr;

#[derive(Default)]
pub struct Arrivals {
    all: BTreeMap<Fingerprint, (IpAddr, Arrival)>,
    has_begun: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    /// Every peer's agent has answered since.
    Settled,
    /// At some time before this agent started.
    Early,
    At(Instant),
}

/// Which pods are kept from which peers.
#[derive(Debug, Default, PartialEq)]
pub struct Doubts {
    /// For each peer whose rules may be old, the IPs that have got another pod since.
    pub unknown: BTreeMap<u32, Vec<IpAddr>>,
    /// The pods that this agent has found unsettled at its start. They are kept from the `unheard`.
    pub early: Vec<IpAddr>,
    pub unheard: BTreeSet<u32>,
    pub settled: Vec<Fingerprint>,
}

fn fingerprint(uid: &str, ip: IpAddr) -> Fingerprint {
    let hash = Sha256::digest(format!("{uid} {ip}"));
    Ipv6Addr::from_bits(hash[..16].iter().fold(0, |bits, byte| bits << 8 | u128::from(*byte)))
}

impl Arrivals {
    pub fn follow(&mut self, pods: &BTreeMap<String, Pod>, now: Instant) {
        let new = if self.has_begun { Arrival::At(now) } else { Arrival::Early };
        let ips = pods.iter().flat_map(|(uid, pod)| pod.own_ips().iter().map(|ip| (fingerprint(uid, *ip), *ip)));
        self.all = ips.map(|(key, ip)| (key, self.all.get(&key).copied().unwrap_or((ip, new)))).collect();
    }

    /// Takes over what the last agent had found `settled`.
    pub fn begin(&mut self, settled: &BTreeSet<Fingerprint>) {
        self.has_begun = true;
        for (_, (_, arrival)) in self.all.iter_mut().filter(|(key, _)| settled.contains(key)) {
            *arrival = Arrival::Settled;
        }
    }

    pub fn has_early_ones(&self) -> bool {
        self.all.values().any(|(_, arrival)| *arrival == Arrival::Early)
    }

    /// Settles what it can, and returns what is still in doubt.
    pub fn doubts(&mut self, peers: &Peers, now: Instant) -> Doubts {
        let mut doubts = Doubts::default();
        let (all_were_current, outdated) = (peers.all_were_current(now), peers.outdated(now));
        for (key, (ip, arrival)) in &mut self.all {
            match *arrival {
                Arrival::Early if all_were_current.is_none() => doubts.early.push(*ip),
                Arrival::At(time) if all_were_current < Some(time) => {
                    for (number, _) in outdated.iter().filter(|(_, was_current)| **was_current < time) {
                        doubts.unknown.entry(*number).or_default().push(*ip);
                    }
                }
                _ => {
                    *arrival = Arrival::Settled;
                    doubts.settled.push(*key);
                }
            }
        }
        if !doubts.early.is_empty() {
            doubts.unheard = peers.unheard();
        }
        doubts
    }
}
