//! The kernel's table of connections.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::Result;

use super::program::{run_reading, run_script};
use crate::edge::agent::flows::{Flow, Flows};

/// Ends the flows that `judge` names for any that is open.
pub async fn end(mut judge: impl FnMut(&Flow) -> Option<Flows>) -> Result<()> {
    let mut ending = BTreeSet::new();
    run_reading("conntrack --dump", "", |line| ending.extend(flow_in(line).as_ref().and_then(&mut judge))).await?;
    run_script("conntrack --load-file -", &ending.iter().map(deletion).collect::<String>()).await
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

fn deletion(flows: &Flows) -> String {
    let Flows { protocol, door, backend, client } = flows;
    format!(
        "-D -p {} --orig-dst {} --orig-port-dst {} --reply-src {} --reply-port-src {}{}\n",
        protocol.to_string().to_lowercase(),
        door.ip(),
        door.port(),
        backend.ip(),
        backend.port(),
        client.map(|client| format!(" --orig-src {client}")).unwrap_or_default(),
    )
}
