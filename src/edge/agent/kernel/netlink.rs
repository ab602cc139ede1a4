//! The requests that no tool makes well.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};

use berth_actors::model::Protocol;
use nix::libc::{self, c_int};
use socket2::{Socket, Type};

const NESTED: u16 = libc::NLA_F_NESTED as u16;

fn attribute(kind: u16, body: &[u8]) -> Vec<u8> {
    let mut bytes = [&(body.len() as u16 + 4).to_ne_bytes(), &kind.to_ne_bytes(), body].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// Returns the start of the first reply: its header, and four bytes more.
fn exchange(subsystem: c_int, kind: u16, flag: c_int, body: &[u8]) -> io::Result<[u8; 20]> {
    let (length, flags) = (body.len() as u32 + 16, (libc::NLM_F_REQUEST | flag) as u16);
    let mut socket = Socket::new(libc::AF_NETLINK.into(), Type::DGRAM, Some(subsystem.into()))?;
    socket.send(&[&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat())?;
    let mut reply = [0; 20];
    socket.read_exact(&mut reply)?;
    Ok(reply)
}

fn request(subsystem: c_int, kind: u16, body: &[u8]) -> io::Result<()> {
    let [.., a, b, c, d] = exchange(subsystem, kind, libc::NLM_F_ACK, body)?;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code.wrapping_neg())),
    }
}

/// `ip` cannot set this, and a container's `/proc/sys` is read-only.
pub fn loosen_reverse_path_filter(device: u32) -> io::Result<()> {
    const IFLA_INET_CONF: u16 = 1;
    const IPV4_DEVCONF_RP_FILTER: u16 = 8;
    const LOOSE: u32 = 2;
    let kinds = [IPV4_DEVCONF_RP_FILTER, IFLA_INET_CONF, libc::AF_INET as u16, libc::IFLA_AF_SPEC];
    let setting = kinds.into_iter().fold(LOOSE.to_ne_bytes().to_vec(), |body, kind| attribute(kind, &body));
    request(libc::NETLINK_ROUTE, libc::RTM_SETLINK, &[&[0; 4][..], &device.to_ne_bytes(), &[0; 8], &setting].concat())
}

/// `conntrack --delete` would read the whole table for each flow.
pub fn delete_connection(protocol: Protocol, client: SocketAddr, door: SocketAddr) -> io::Result<()> {
    // From linux/netfilter/nfnetlink_conntrack.h.
    const DELETE: u16 = (libc::NFNL_SUBSYS_CTNETLINK as u16) << 8 | 2;
    const TUPLE_ORIG: u16 = 1;
    const TUPLE_IP: u16 = 1;
    const TUPLE_PROTO: u16 = 2;
    const PROTO_NUM: u16 = 1;
    const PROTO_PORTS: [u16; 2] = [2, 3];
    let (family, ip_kinds) = if client.is_ipv4() { (libc::AF_INET, [1, 2]) } else { (libc::AF_INET6, [3, 4]) };
    let number = if protocol == Protocol::Udp { libc::IPPROTO_UDP } else { libc::IPPROTO_TCP };

    let (mut ips, mut ports) = (Vec::new(), attribute(PROTO_NUM, &[number as u8]));
    for (end, socket) in [client, door].into_iter().enumerate() {
        ips.extend(match socket.ip() {
            IpAddr::V4(ip) => attribute(ip_kinds[end], &ip.octets()),
            IpAddr::V6(ip) => attribute(ip_kinds[end], &ip.octets()),
        });
        ports.extend(attribute(PROTO_PORTS[end], &socket.port().to_be_bytes()));
    }
    let tuple = [attribute(TUPLE_IP | NESTED, &ips), attribute(TUPLE_PROTO | NESTED, &ports)].concat();
    let body = [&[family as u8, 0, 0, 0][..], &attribute(TUPLE_ORIG | NESTED, &tuple)].concat();
    match request(libc::NETLINK_NETFILTER, DELETE, &body) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// Whether a chain of an `inet` table has a rule. `nft list chain` would read every element of the table.
pub fn has_rule(table: &str, chain: &str) -> io::Result<bool> {
    const RULE_TABLE: u16 = 1;
    const RULE_CHAIN: u16 = 2;
    let message = |kind: c_int| (libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16;
    let name = |kind, name: &str| attribute(kind, format!("{name}\0").as_bytes());
    let body = [vec![libc::NFPROTO_INET as u8, 0, 0, 0], name(RULE_TABLE, table), name(RULE_CHAIN, chain)].concat();
    let reply = exchange(libc::NETLINK_NETFILTER, message(libc::NFT_MSG_GETRULE), libc::NLM_F_DUMP, &body)?;
    Ok(reply[4..6] == message(libc::NFT_MSG_NEWRULE).to_ne_bytes())
}
