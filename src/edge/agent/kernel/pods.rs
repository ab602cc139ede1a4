//! The devices of this node's pods, and the routes that tie the pods' IPs to them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use anyhow::Result;
use serde_json::Value;

use super::program::{bridge, ip, run_script};
use crate::edge::agent::args::Network;
use crate::edge::agent::rules::DEVICE;
use crate::edge::agent::ties::{Routes, Step};
use crate::edge::agent::wiring::{Station, Wiring};

/// The routes have this as their origin, so that the kernel can list them alone.
const PROTOCOL: u8 = 241;
const WITNESS_METRIC: u64 = 1;
const BARRIER_METRIC: u64 = 2;
const DISCARD_PORT: u16 = 9;

/// Has the kernel resolve each IP, by sending it an empty datagram.
pub fn resolve(ips: &BTreeSet<IpAddr>) {
    for ip in ips {
        let any: IpAddr = if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let send = |socket: UdpSocket| socket.set_nonblocking(true).and(socket.send_to(&[], (*ip, DISCARD_PORT)));
        if let Err(error) = UdpSocket::bind((any, 0)).and_then(send) {
            tracing::debug!(%ip, %error, "cannot send to a pod");
        }
    }
}

pub async fn wiring() -> Result<Wiring> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let device = |link: &Value| Some((text(&link["ifname"])?, link["ifindex"].as_u64()?.try_into().ok()?));
    let neighbour = |it: &Value| {
        Some(Station { device: text(&it["dev"])?, mac: text(&it["lladdr"])?, value: it["dst"].as_str()?.parse().ok()? })
    };
    let bridged = |it: &Value| {
        Some(Station { device: text(&it["master"])?, mac: text(&it["mac"])?, value: text(&it["ifname"])? })
    };
    Ok(Wiring {
        // The routing rule passes over a route only if its device is of the default group.
        devices: ip("link show up group 0 type veth").await?.iter().filter_map(device).collect(),
        neighbours: ip("neigh show").await?.iter().filter_map(neighbour).collect(),
        bridged: bridge("fdb show").await?.iter().filter_map(bridged).collect(),
    })
}

pub async fn routes(network: &Network) -> Result<BTreeMap<IpAddr, Routes>> {
    let (mut found, table) = (BTreeMap::<_, Routes>::new(), network.pods_table().to_string());
    for route in ip(&format!("route show table all protocol {PROTOCOL}")).await? {
        let ip = route["dst"].as_str().and_then(|ip| ip.parse().ok());
        let Some(ip) = ip.filter(|_| route["table"] == table) else { continue };
        if route["metric"] == BARRIER_METRIC {
            found.entry(ip).or_default().has_barrier = true;
        } else {
            found.entry(ip).or_default().device = route["dev"].as_str().map(str::to_owned);
        }
    }
    Ok(found)
}

/// The barrier comes last and goes first, so that it never stands alone before a pod that is there.
pub async fn take(Step { ip, found, wanted, .. }: &Step, network: &Network) -> Result<()> {
    let place = |metric| format!("table {} protocol {PROTOCOL} metric {metric}\n", network.pods_table());
    let (witness, barrier) = (place(WITNESS_METRIC), place(BARRIER_METRIC));
    let mut script = String::new();
    if found.has_barrier && !wanted.has_barrier {
        script += &format!("route delete {ip} {barrier}");
    }
    match &wanted.device {
        Some(device) => script += &format!("route replace {ip} dev {device} {witness}"),
        None if found.device.is_some() => script += &format!("route delete {ip} {witness}"),
        None => {}
    }
    if wanted.has_barrier {
        // IPv6 puts a blackhole on the loopback device, where the rule passes over it. In the tunnel nobody has the IP.
        let route = if ip.is_ipv4() { format!("blackhole {ip}") } else { format!("{ip} dev {DEVICE}") };
        script += &format!("route replace {route} {barrier}");
    }
    run_script("ip -batch -", &script).await
}

pub async fn remove(network: &Network) -> Result<()> {
    for (ip, found) in routes(network).await? {
        take(&Step { ip, found, wanted: Routes::default(), ends_flows: false }, network).await?;
    }
    Ok(())
}
