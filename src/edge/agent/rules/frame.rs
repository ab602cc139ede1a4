//! The sets and the chains. The scripts are in `sets.nft`, `chains.nft` and `hooks.nft`.
//!
//! Each rule that every packet passes costs throughput, so in a chain the usual case comes first.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::elements::Chain;
use crate::edge::agent::args::Network;
use crate::edge::agent::marks::{HERE, OUTSIDE};

pub const DEVICE: &str = "berth0";
/// RFC 7600's dummy address. The device needs one, and a pod that reaches itself sees this as its client.
pub const DUMMY: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);
/// The chain that has the first look at a new flow.
pub const FIRST_CHAIN: &str = "entering";

/// What `VERSION`, `FAMILY` and `ADDRESS` stand for. A line that has one of them is written once for each.
const FAMILIES: [[&str; 3]; 2] = [["4", "ip", "ipv4_addr"], ["6", "ip6", "ipv6_addr"]];
/// Likewise for `TRANSPORT`. A rule for each is quicker than one that looks the protocol up in a set.
const TRANSPORTS: [[&str; 1]; 2] = [["tcp"], ["udp"]];

#[derive(Clone, Debug)]
pub struct Frame {
    pub table: &'static str,
    pub network: Network,
    /// This node's end of the tunnel.
    pub address: IpAddr,
    /// Of the device that has that address.
    pub mtu: u32,
}

impl Frame {
    /// A table that no packet passes yet.
    pub fn body(&self) -> String {
        self.in_table(&[include_str!("sets.nft"), include_str!("chains.nft")].concat())
    }

    pub fn hooks(&self) -> String {
        self.in_table(include_str!("hooks.nft"))
    }

    pub(super) fn chain(&self, chain: &Chain) -> String {
        let mark = |number| self.network.marks.of(number);
        let rules = match chain {
            Chain::List(networks) if networks.is_empty() => String::new(),
            Chain::List(networks) => {
                let admit = |family, is_ipv4| {
                    let own: Vec<_> =
                        networks.iter().filter(|it| it.addr().is_ipv4() == is_ipv4).map(ToString::to_string).collect();
                    if own.is_empty() {
                        String::new()
                    } else {
                        format!("{family} saddr {{ {} }} return\n", own.join(", "))
                    }
                };
                format!("{}{}goto refuse", admit("ip", true), admit("ip6", false))
            }
            Chain::Pick { slots, is_sticky } => {
                // With one seed on every node, a client keeps its backend wherever it enters.
                let slot = match is_sticky {
                    true => format!("jhash FAMILY saddr mod {slots} seed 1"),
                    false => format!("numgen random mod {slots}"),
                };
                let mut rules = "ct mark set ct mark & $OTHERS | $HERE".to_owned();
                for address in ["FAMILY daddr", "FAMILY daddr & $ANYVERSION"] {
                    rules +=
                        &format!("\ndnat FAMILY to {address} . TRANSPORT dport . {slot} map @slots_TRANSPORTVERSION");
                }
                rules
            }
            Chain::Flow(number) => format!("ct mark set ct mark & $OTHERS | {}", mark(*number)),
            Chain::Send(number) => format!("meta mark set meta mark & $OTHERS | {}", mark(*number)),
            Chain::Receive(number) => {
                let peer = mark(*number);
                let remember = format!("ct direction original ct mark set ct mark & $OTHERS | {peer}");
                format!("ct mark & $MASK == {peer} return\njump admit\n{remember}")
            }
        };
        self.in_table(&format!("chain {chain} {{\n{rules}\n}}\n"))
    }

    fn in_table(&self, text: &str) -> String {
        let Network { marks, tunnel_port, .. } = self.network;
        let (underlay, version, headers) = if self.address.is_ipv4() { ("ip", 4, 50) } else { ("ip6", 6, 70) };
        let values = [
            ("$DEVICE", format!("{DEVICE:?}")),
            ("$ANY4", Ipv4Addr::UNSPECIFIED.to_string()),
            ("$ANY6", Ipv6Addr::UNSPECIFIED.to_string()),
            ("$DUMMY", DUMMY.to_string()),
            ("$PORT", tunnel_port.to_string()),
            ("$UNDERLAY", underlay.to_owned()),
            ("$NODES", format!("@nodes{version}")),
            ("$SELF", self.address.to_string()),
            ("$MASK", marks.mask().to_string()),
            ("$OTHERS", (!marks.mask()).to_string()),
            ("$HERE", marks.of(HERE).to_string()),
            ("$OUTSIDE", marks.of(OUTSIDE).to_string()),
            ("$SEGMENT4", self.mtu.saturating_sub(headers + 40).to_string()),
            ("$SEGMENT6", self.mtu.saturating_sub(headers + 60).to_string()),
        ];
        let lines = text.lines().flat_map(|line| expand(line, ["TRANSPORT"], TRANSPORTS));
        let lines: Vec<_> = lines.flat_map(|line| expand(&line, ["VERSION", "FAMILY", "ADDRESS"], FAMILIES)).collect();
        let text = values.iter().fold(lines.join("\n"), |text, (name, value)| text.replace(name, value));
        format!("table inet {} {{\n{text}\n}}\n", self.table)
    }
}

/// The line once for each of the `meanings` of these words, or once if it has none of them.
fn expand<const N: usize>(line: &str, words: [&str; N], meanings: [[&str; N]; 2]) -> Vec<String> {
    let written = |meaning: [&str; N]| {
        words.iter().zip(meaning).fold(line.to_owned(), |line, (word, text)| line.replace(word, text))
    };
    let mut lines = Vec::from(meanings.map(written));
    lines.dedup();
    lines
}
