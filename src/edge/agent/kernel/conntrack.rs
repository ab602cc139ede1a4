//! The kernel's table of connections.

use std::net::SocketAddr;

use anyhow::{Context, Result};

use super::netlink::delete_connection;
use super::program::run_reading;
use crate::edge::agent::flows::Flow;

pub async fn end(must_end: impl Fn(&Flow) -> bool) -> Result<()> {
    let mut ending = Vec::new();
    run_reading("conntrack --dump", "", |line| ending.extend(flow_in(line).filter(&must_end))).await?;
    ending.iter().try_for_each(|it| delete_connection(it.protocol, it.client, it.door)).context("cannot end a flow")
}

/// A line has the addresses of the client's packets, and then those of the replies.
fn flow_in(line: &str) -> Option<Flow> {
    let field = |name: &str, nth: usize| {
        line.split_whitespace().filter_map(|word| word.strip_prefix(name)?.strip_prefix('=')).nth(nth)
    };
    let socket = |ip, port, nth| Some(SocketAddr::new(field(ip, nth)?.parse().ok()?, field(port, nth)?.parse().ok()?));
    Some(Flow {
        protocol: line.split_whitespace().next()?.parse().ok()?,
        client: socket("src", "sport", 0)?,
        door: socket("dst", "dport", 0)?,
        backend: socket("src", "sport", 1)?,
        mark: field("mark", 0).map_or(Ok(0), str::parse).ok()?,
    })
}
