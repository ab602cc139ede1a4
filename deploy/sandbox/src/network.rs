//! Loopback ports and addresses that parallel sandboxes never share.
//!
//! Each reservation is a bound UDP socket. Unlike a lock file, it excludes exactly those who share the network,
//! whatever their user or temporary directory, and leaves nothing behind.

use std::net::{Ipv4Addr, UdpSocket};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use parking_lot::Mutex;

/// Below both Kubernetes' node ports and the usual ephemeral range.
const PORTS: Range<u16> = 20_000..30_000;
const PORTS_PER_BLOCK: u16 = 50;

const SUBNETS: Range<u32> = 10..250;
const SUBNET_LOCK_PORT: u16 = PORTS.start - 1;
const FIRST_BALANCER: u32 = 0x0101;
const FIRST_NODE: u32 = 0x0301;
const PODS: Range<u32> = 0x1001..0xffff;

/// A TCP port that is free on 127.0.0.1, and that no other caller gets while this process lives.
pub fn free_port() -> Result<u16> {
    static BLOCKS: Mutex<Vec<PortBlock>> = Mutex::new(Vec::new());
    let mut blocks = BLOCKS.lock();
    loop {
        if let Some(port) = blocks.last_mut().and_then(|block| block.unused.find(|&port| is_free(port))) {
            return Ok(port);
        }
        blocks.push(PortBlock::reserve()?);
    }
}

/// A run of ports, reserved by holding the first.
struct PortBlock {
    unused: Range<u16>,
    _lock: UdpSocket,
}

impl PortBlock {
    fn reserve() -> Result<Self> {
        let mut firsts: Vec<u16> = PORTS.step_by(PORTS_PER_BLOCK.into()).collect();
        // The kernel may give an ephemeral port to any outgoing connection, so those come last.
        if let Some(ephemeral) = ephemeral_ports() {
            firsts.sort_by_key(|&first| ephemeral.contains(&first) || ephemeral.contains(&(first + PORTS_PER_BLOCK)));
        }
        let block = firsts.into_iter().find_map(|first| {
            let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, first)).ok()?;
            Some(Self { unused: first + 1..first + PORTS_PER_BLOCK, _lock: lock })
        });
        block.with_context(|| format!("no loopback port in {PORTS:?} is free; stop some sandboxes"))
    }
}

fn ephemeral_ports() -> Option<RangeInclusive<u16>> {
    let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    let mut bounds = text.split_whitespace().map(str::parse);
    Some(bounds.next()?.ok()?..=bounds.next()?.ok()?)
}

fn is_free(port: u16) -> bool {
    // Listening to find out would race: a child forked meanwhile holds the socket until it execs.
    // Sockets that are only bound, both with SO_REUSEADDR, do not exclude each other.
    let address = (Ipv4Addr::LOCALHOST, port).into();
    tokio::net::TcpSocket::new_v4().is_ok_and(|socket| socket.set_reuseaddr(true).and(socket.bind(address)).is_ok())
}

/// A private 127.N.0.0/16, reserved until the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Subnet {
    base: u32,
    pods_given: Arc<AtomicU32>,
    _lock: Arc<UdpSocket>,
}

impl Subnet {
    /// Reserves a subnet that no other sandbox on this machine holds.
    pub fn reserve() -> Result<Self> {
        // Moving on each time keeps a sandbox away from one that is still shutting down.
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let first = TRIED.fetch_add(1, Ordering::Relaxed);
        let subnet = (first..).take(SUBNETS.len()).find_map(|turn| {
            let base = 127 << 24 | cycle(SUBNETS, turn) << 16;
            let lock = UdpSocket::bind((Ipv4Addr::from(base + 1), SUBNET_LOCK_PORT)).ok()?;
            Some(Self { base, pods_given: Arc::default(), _lock: Arc::new(lock) })
        });
        subnet.context("no 127.N.0.0/16 is free. The sandbox needs all of 127.0.0.0/8 on loopback, as Linux has it")
    }

    /// The address of a load balancer, from 127.N.1.1.
    pub fn balancer(&self, index: u8) -> Ipv4Addr {
        (self.base + FIRST_BALANCER + u32::from(index)).into()
    }

    /// The address of a node, from 127.N.3.1.
    pub fn node(&self, index: u8) -> Ipv4Addr {
        (self.base + FIRST_NODE + u32::from(index)).into()
    }

    /// A fresh pod address, from 127.N.16.1. They repeat only after 61,000.
    pub fn next_pod(&self) -> Ipv4Addr {
        (self.base + cycle(PODS, self.pods_given.fetch_add(1, Ordering::Relaxed))).into()
    }

    /// Whether `address` lies in this subnet.
    pub fn contains(&self, address: Ipv4Addr) -> bool {
        u32::from(address) >> 16 == self.base >> 16
    }
}

fn cycle(range: Range<u32>, turn: u32) -> u32 {
    range.start + turn % (range.end - range.start)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn no_port_is_handed_out_twice() {
        let threads: Vec<_> = (0..4).map(|_| std::thread::spawn(|| [(); 40].map(|()| free_port().unwrap()))).collect();
        let ports: HashSet<_> = threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
        assert_eq!(ports.len(), 160);
    }

    #[test]
    fn a_port_with_a_listener_is_not_free() {
        let port = free_port().unwrap();
        let _listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        assert!(!is_free(port));
    }

    #[test]
    fn subnets_and_their_parts_do_not_overlap() {
        let (ours, theirs) = (Subnet::reserve().unwrap(), Subnet::reserve().unwrap());
        let addresses = [ours.balancer(255), ours.node(0), ours.node(255), ours.next_pod(), ours.clone().next_pod()];
        assert!(addresses.is_sorted_by(|earlier, later| earlier < later));
        assert!(addresses.iter().all(|&address| ours.contains(address) && !theirs.contains(address)));
    }
}
