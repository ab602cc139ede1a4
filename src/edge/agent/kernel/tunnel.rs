//! One VXLAN device, and the routing rules: for each peer one that sends its mark there, and one for this node's pods.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};
use serde_json::Value;

use super::netlink::loosen_reverse_path_filter;
use super::program::{ip, run_reading, run_script};
use crate::edge::agent::args::Network;
use crate::edge::agent::marks::HERE;
use crate::edge::agent::mesh::{Mesh, mac};
use crate::edge::agent::rules::{DEVICE, DUMMY};

/// A peer's next hop is this, plus its number. No packet has such an address.
const FIRST_HOP: Ipv4Addr = Ipv4Addr::new(169, 254, 128, 0);

const USUAL_MTU: u32 = 1500;

/// What tells one of the agent's routing rules from another.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    priority: u32,
    table: Option<u32>,
    mask: Option<u32>,
}

fn hops(number: u32) -> [IpAddr; 2] {
    let v6 = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0xbe, 0).to_bits() + u128::from(number);
    [Ipv4Addr::from_bits(FIRST_HOP.to_bits() + number).into(), Ipv6Addr::from_bits(v6).into()]
}

async fn device() -> Option<Value> {
    ip(&format!("link show dev {DEVICE}")).await.ok()?.pop()
}

/// The peers that the kernel has: their numbers, by hardware address.
pub async fn numbers() -> BTreeMap<String, u32> {
    let neighbours = ip(&format!("-4 neigh show dev {DEVICE} nud permanent")).await.unwrap_or_default();
    let number = |neighbour: &Value| {
        let hop: Ipv4Addr = neighbour["dst"].as_str()?.parse().ok()?;
        Some((neighbour["lladdr"].as_str()?.to_owned(), hop.to_bits().checked_sub(FIRST_HOP.to_bits())?))
    };
    neighbours.iter().filter_map(number).collect()
}

/// The MTU of the device that has this address.
pub async fn mtu_at(address: IpAddr) -> Result<u32> {
    let devices = ip(&format!("address show to {address}")).await?;
    let mtu = devices.iter().find_map(|device| device["mtu"].as_u64()?.try_into().ok());
    // An address on the loopback device says nothing of the network.
    let mtu = mtu.map(|mtu| if mtu > u32::from(u16::MAX) { USUAL_MTU } else { mtu });
    mtu.with_context(|| format!("no device has {address}, the Node's address; run the agent on the node's network"))
}

/// The rules that an IP version should have, each with its text.
fn wanted_rules(mesh: &Mesh, network: &Network) -> BTreeMap<Rule, String> {
    let (priority, mask) = (network.rule_priority, network.marks.mask());
    let (here, pods_table) = (network.marks.of(HERE), network.pods_table());
    let mut rules = BTreeMap::from([
        // Rules are searched in order, so all that is not for the tunnel skips those of the peers.
        (
            Rule { priority: priority - 1, table: None, mask: Some(mask & !here) },
            format!("fwmark 0/{} goto {}", mask & !here, priority + 1),
        ),
        // It passes over a route through a pod's device, so only a barrier ends the search.
        (
            Rule { priority: priority + 1, table: Some(pods_table), mask: Some(mask) },
            format!("fwmark {here}/{mask} lookup {pods_table} suppress_ifgroup 0"),
        ),
    ]);
    for peer in mesh.peers.values() {
        let (table, mark) = (network.first_table + peer.number, network.marks.of(peer.number));
        rules.insert(
            Rule { priority, table: Some(table), mask: Some(mask) },
            format!("fwmark {mark}/{mask} lookup {table}"),
        );
    }
    rules
}

/// The agent's own among the kernel's rules.
async fn found_rules(version: u8, network: &Network) -> Result<BTreeSet<Rule>> {
    let read = |rule: &Value| {
        Some(Rule {
            priority: rule["priority"].as_u64()?.try_into().ok()?,
            table: rule["table"].as_str().and_then(|table| table.parse().ok()),
            mask: rule["fwmask"].as_str().and_then(|mask| u32::from_str_radix(mask.strip_prefix("0x")?, 16).ok()),
        })
    };
    let is_own = |rule: &Rule| match rule.table {
        Some(table) if table == network.pods_table() => rule.priority == network.rule_priority + 1,
        Some(table) => rule.priority == network.rule_priority && table >= network.first_table,
        None => rule.priority.abs_diff(network.rule_priority) == 1,
    };
    Ok(ip(&format!("-{version} rule show")).await?.iter().filter_map(read).filter(is_own).collect())
}

fn versions() -> Vec<u8> {
    let is_off = std::fs::read_to_string("/proc/sys/net/ipv6/conf/default/disable_ipv6");
    if is_off.is_ok_and(|is_off| is_off.trim() == "0") { vec![4, 6] } else { vec![4] }
}

/// Makes the kernel's rules these. Some programs remove the rules that they do not know.
async fn set_rules(wanted: &BTreeMap<Rule, String>, network: &Network) -> Result<()> {
    for version in versions() {
        let found = found_rules(version, network).await?;
        let deletions =
            found.iter().filter(|rule| !wanted.contains_key(rule)).map(|Rule { priority, table, .. }| match table {
                Some(table) => format!("rule delete pref {priority} lookup {table}\n"),
                None => format!("rule delete pref {priority}\n"),
            });
        let missing = wanted.iter().filter(|(rule, _)| !found.contains(rule));
        let additions = missing.map(|(rule, text)| format!("rule add pref {} {text}\n", rule.priority));
        run_script(&format!("ip -{version} -batch -"), &deletions.chain(additions).collect::<String>()).await?;
    }
    Ok(())
}

/// Puts back what is missing, and is cheap when nothing is.
pub async fn mend(mesh: &Mesh, mtu: u32, network: &Network) -> Result<()> {
    if numbers().await == mesh.numbers() {
        set_rules(&wanted_rules(mesh, network), network).await
    } else {
        set_up(mesh, mtu, network).await
    }
}

pub async fn set_up(mesh: &Mesh, mtu: u32, network: &Network) -> Result<()> {
    set_up_device(mesh.address, mtu, network).await?;
    let (mut routing, mut bridging) = (String::new(), String::new());
    let usable_hops = |number| hops(number).into_iter().take(versions().len());
    let wanted = mesh.numbers();
    for (mac, number) in numbers().await.into_iter().filter(|(mac, number)| wanted.get(mac) != Some(number)) {
        // Replacing each first makes its deletion work whether or not it is there.
        bridging += &format!("fdb replace {mac} dev {DEVICE} dst {} self permanent\n", mesh.address);
        bridging += &format!("fdb delete {mac} dev {DEVICE} self\n");
        for entry in usable_hops(number).flat_map(|hop| entries(hop, &mac, number, network)) {
            routing += &(entry.replace("VERB", "replace") + &entry.replace("VERB", "delete"));
        }
    }
    for peer in mesh.peers.values() {
        bridging += &format!("fdb replace {} dev {DEVICE} dst {} self permanent\n", peer.mac, peer.address);
        for entry in usable_hops(peer.number).flat_map(|hop| entries(hop, &peer.mac, peer.number, network)) {
            routing += &entry.replace("VERB", "replace");
        }
    }
    run_script("bridge -batch -", &bridging).await?;
    run_script("ip -batch -", &routing).await?;
    set_rules(&wanted_rules(mesh, network), network).await
}

fn entries(hop: IpAddr, mac: &str, number: u32, network: &Network) -> [String; 2] {
    [
        format!("neigh VERB {hop} lladdr {mac} dev {DEVICE} nud permanent\n"),
        format!("route VERB default via {hop} dev {DEVICE} onlink table {}\n", network.first_table + number),
    ]
}

/// It has the uplink's MTU, so that a large datagram passes, in two fragments.
async fn set_up_device(address: IpAddr, mtu: u32, network: &Network) -> Result<()> {
    let (mac, port) = (mac(address, network), network.tunnel_port);
    let mut script = String::new();
    let found = device().await;
    if found.as_ref().is_none_or(|device| device["address"] != mac) {
        script.extend(found.map(|_| format!("link delete {DEVICE}\n")));
        script += &format!(
            "link add {DEVICE} address {mac} type vxlan id {port} dstport {port} local {address} nolearning\n"
        );
    }
    // In a group of its own, it can serve as a barrier.
    script += &format!("link set {DEVICE} group {port} mtu {mtu} up\n");
    script += &format!("address replace {DUMMY}/32 dev {DEVICE} scope host\n");
    run_script("ip -batch -", &script).await?;
    // The uplink has merged the outer packets already, so a second pass would only add a queue.
    run_reading(&format!("ethtool --features {DEVICE} gro off"), "", |_| ()).await?;
    let index = device().await.and_then(|device| device["ifindex"].as_u64()?.try_into().ok());
    // Clients' addresses come out of the tunnel.
    loosen_reverse_path_filter(index.context("the tunnel's device has gone")?).context("cannot loosen rp_filter")
}

/// Its routes and neighbours go with the device.
pub async fn remove(network: &Network) -> Result<()> {
    set_rules(&BTreeMap::new(), network).await?;
    run_script("ip -batch -", &device().await.map(|_| format!("link delete {DEVICE}\n")).unwrap_or_default()).await
}
