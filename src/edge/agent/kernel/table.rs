//! The nftables table.
//!
//! A start fills a new table in small steps, since `nft` needs much memory for a large one. One transaction then puts
//! that in the old one's place. So the table has one of two names.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use berth_actors::model::Protocol;

use super::netlink::has_rule;
use super::program::{run_reading, run_script};
use crate::edge::agent::arrivals::Fingerprint;
use crate::edge::agent::rules::{Counter, FIRST_CHAIN, Frame, SETTLED_SET};

const NAMES: [&str; 2] = ["berth_a", "berth_b"];

pub async fn apply(script: &str) -> Result<()> {
    run_script("nft -f -", script).await
}

/// Adding it first makes this work whether or not it exists.
fn deletion(name: &str) -> String {
    format!("add table inet {name}\ndelete table inet {name}\n")
}

/// Whether packets pass its rules.
pub fn is_in_force(name: &str) -> Result<bool> {
    has_rule(name, FIRST_CHAIN).context("cannot read the nftables rules")
}

pub fn unused_name() -> Result<&'static str> {
    Ok(NAMES[usize::from(is_in_force(NAMES[0])?)])
}

/// What the table in force has noted as settled. `None` if there is no such table.
pub async fn settled() -> Result<Option<BTreeSet<Fingerprint>>> {
    for name in NAMES {
        if is_in_force(name)? {
            let mut settled = BTreeSet::new();
            let read = |line: &str| {
                settled.extend(line.split(['{', ',', '}']).filter_map(|it| it.trim().parse::<Fingerprint>().ok()));
            };
            // A table that cannot say must still be replaced.
            if let Err(error) = run_reading(&format!("nft list set inet {name} {SETTLED_SET}"), "", read).await {
                tracing::warn!("cannot read which pods the other nodes know: {error:#}");
            }
            return Ok(Some(settled));
        }
    }
    Ok(None)
}

pub async fn create(frame: &Frame) -> Result<()> {
    apply(&(deletion(frame.table) + &frame.body())).await
}

pub async fn put_in_force(frame: &Frame) -> Result<()> {
    let others: String = NAMES.iter().filter(|name| **name != frame.table).map(|name| deletion(name)).collect();
    apply(&(frame.hooks() + &others)).await
}

pub async fn remove() -> Result<()> {
    apply(&NAMES.map(deletion).concat()).await
}

pub struct Count {
    pub protocol: Protocol,
    pub door: SocketAddr,
    pub packets: u64,
    pub bytes: u64,
}

pub async fn read_counter(table: &str, counter: Counter, mut take: impl FnMut(Count)) -> Result<()> {
    for version in [4, 6] {
        let command = format!("nft list set inet {table} {counter}{version}");
        run_reading(&command, "", |line| line.split(['{', ',', '}']).filter_map(count_in).for_each(&mut take)).await?;
    }
    Ok(())
}

/// Reads `192.0.2.1 . tcp . 80 counter packets 1 bytes 60`. Without `/etc/protocols`, the protocol is a number.
fn count_in(element: &str) -> Option<Count> {
    let words: Vec<_> = element.split_whitespace().collect();
    let [ip, ".", protocol, ".", port, "counter", "packets", packets, "bytes", bytes] = words[..] else { return None };
    Some(Count {
        protocol: if matches!(protocol, "udp" | "17") { Protocol::Udp } else { Protocol::Tcp },
        door: SocketAddr::new(ip.parse().ok()?, port.parse().ok()?),
        packets: packets.parse().ok()?,
        bytes: bytes.parse().ok()?,
    })
}
