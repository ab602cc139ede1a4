//! Probes of the other nodes, through the tunnel.
//!
//! A probe is a TCP connection to the tunnel's port number. Any reply of the peer's kernel shows that the tunnel works,
//! even while its agent restarts. Its agent writes one byte if its rules follow the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use socket2::SockRef;
use tokio::io::AsyncReadExt;
use tokio::net::TcpSocket;
use tokio::time::{Instant, timeout_at};

use super::args::Network;
use super::mesh::{Mesh, Peer};

pub const INTERVAL: Duration = Duration::from_secs(1);
/// In a larger cluster, the peers take turns.
const PROBES_AT_ONCE: usize = 32;
const ROLL_CALLS_AT_ONCE: usize = 256;
/// A busy node can miss fewer.
const MISSES: u32 = 3;
const NEWCOMERS_TIME: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reply {
    None,
    OfKernel,
    OfAgent,
}

/// What the probes have found, by the peers' numbers.
#[derive(Default)]
pub struct Peers {
    records: BTreeMap<u32, Record>,
    has_begun: bool,
}

struct Record {
    probed: Option<Instant>,
    /// `None` until its kernel has replied.
    kernel_misses: Option<u32>,
    agent_misses: u32,
    /// When the last probe began that its agent answered.
    answered: Option<Instant>,
    joined: Instant,
    /// Until when its silence says nothing of this node's tunnel, since its agent may have yet to start.
    excused_until: Instant,
}

impl Peers {
    pub fn follow(&mut self, mesh: &Mesh) {
        let numbers: BTreeSet<_> = mesh.peers.values().map(|peer| peer.number).collect();
        self.records.retain(|number, _| numbers.contains(number));
        let now = Instant::now();
        let excused_until = if std::mem::replace(&mut self.has_begun, true) { now + NEWCOMERS_TIME } else { now };
        for number in numbers {
            let new = Record {
                probed: None,
                kernel_misses: None,
                agent_misses: 0,
                answered: None,
                joined: now,
                excused_until,
            };
            self.records.entry(number).or_insert(new);
        }
    }

    /// Those whose turn it is. One that has just missed a probe comes first.
    pub fn due(&self, mesh: &Mesh) -> Vec<Peer> {
        let mut peers: Vec<_> = mesh.peers.values().collect();
        peers.sort_by_key(|peer| {
            self.records.get(&peer.number).map(|it| (!(1..MISSES).contains(&it.agent_misses), it.probed))
        });
        peers.into_iter().take(PROBES_AT_ONCE).cloned().collect()
    }

    pub fn note(&mut self, number: u32, reply: Reply, asked: Instant) {
        let Some(record) = self.records.get_mut(&number) else { return };
        record.probed = Some(asked);
        let missed = || record.kernel_misses.map(|misses| misses.saturating_add(1));
        record.kernel_misses = if reply == Reply::None { missed() } else { Some(0) };
        if reply == Reply::OfAgent {
            record.agent_misses = 0;
            record.answered = Some(asked);
        } else {
            record.agent_misses = record.agent_misses.saturating_add(1);
        }
    }

    pub fn unreachable(&self) -> BTreeSet<u32> {
        let is_lost = |record: &Record| record.kernel_misses.unwrap_or(record.agent_misses) >= MISSES;
        self.records.iter().filter(|(_, record)| is_lost(record)).map(|(number, _)| *number).collect()
    }

    /// The peers whose rules may be old, each with the time up to which they were not.
    pub fn outdated(&self, now: Instant) -> BTreeMap<u32, Instant> {
        // An agent that was frozen itself has counted no misses.
        let longest_silence = INTERVAL * (MISSES + 1 + self.records.len().div_ceil(PROBES_AT_ONCE) as u32);
        let outdated = |(number, record): (&u32, &Record)| {
            let was_current = record.answered.unwrap_or(record.joined);
            (record.agent_misses >= MISSES || now > was_current + longest_silence).then_some((*number, was_current))
        };
        self.records.iter().filter_map(outdated).collect()
    }

    /// The peers whose agents have never answered this one.
    pub fn unheard(&self) -> BTreeSet<u32> {
        self.records.iter().filter(|(_, record)| record.answered.is_none()).map(|(number, _)| *number).collect()
    }

    /// The time up to which every peer's rules have followed the cluster. `None` while one is unheard.
    pub fn all_were_current(&self, now: Instant) -> Option<Instant> {
        self.records.values().map(|record| record.answered).fold(Some(now), Option::min)
    }

    /// One peer's silence may be that peer's fault.
    pub fn does_tunnel_work(&self, mesh: &Mesh) -> bool {
        let replies = |peer: &Peer| self.records.get(&peer.number)?.kernel_misses.filter(|misses| *misses < MISSES);
        let is_new = |record: &Record| record.kernel_misses.is_none() && record.excused_until > Instant::now();
        let is_excused = |peer: &Peer| !peer.is_live || self.records.get(&peer.number).is_some_and(is_new);
        mesh.peers.values().all(is_excused) || mesh.peers.values().any(|peer| replies(peer).is_some())
    }
}

/// The numbers of the peers whose agents answer now.
pub async fn call_roll(mesh: &Mesh, network: Network) -> Vec<u32> {
    let from = SocketAddr::new(mesh.address, 0);
    let ask = async |peer: &Peer| (probe(from, peer, network).await == Reply::OfAgent).then_some(peer.number);
    let answers = futures::stream::iter(mesh.peers.values()).map(ask).buffer_unordered(ROLL_CALLS_AT_ONCE);
    answers.filter_map(std::future::ready).collect().await
}

pub async fn probe(from: SocketAddr, peer: &Peer, network: Network) -> Reply {
    let deadline = Instant::now() + INTERVAL;
    let connect = async {
        let socket = if from.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        SockRef::from(&socket).set_mark(network.marks.of(peer.number))?;
        socket.bind(from)?;
        socket.connect(SocketAddr::new(peer.address, network.tunnel_port)).await
    };
    match timeout_at(deadline, connect).await {
        Ok(Ok(mut stream)) => match timeout_at(deadline, stream.read_u8()).await {
            Ok(Ok(_)) => Reply::OfAgent,
            _ => Reply::OfKernel,
        },
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Reply::OfKernel,
        _ => Reply::None,
    }
}
