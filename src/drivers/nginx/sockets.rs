//! The machine's sockets, as Linux's `/proc/net` shows them.

use std::collections::HashSet;
use std::fs;
use std::net::{IpAddr, SocketAddr};

struct Row {
    remote: SocketAddr,
    inode: String,
}

/// Everywhere that a UDP socket is connected to.
pub fn udp_peers() -> HashSet<SocketAddr> {
    rows("udp").into_iter().map(|row| row.remote).collect()
}

/// The inodes of all UDP and Unix sockets. A table that changes while it is read can miss a row,
/// so a socket that is not here only may be a TCP connection.
pub fn inodes_without_tcp() -> HashSet<String> {
    let unix = fs::read_to_string("/proc/net/unix").unwrap_or_default();
    let unix = unix.lines().filter_map(|row| row.split_whitespace().nth(6)).map(str::to_owned);
    rows("udp").into_iter().map(|row| row.inode).chain(unix).collect()
}

fn rows(protocol: &str) -> Vec<Row> {
    let tables = [format!("/proc/net/{protocol}"), format!("/proc/net/{protocol}6")].map(fs::read_to_string);
    tables.iter().flatten().flat_map(|table| table.lines()).filter_map(parse_row).collect()
}

fn parse_row(row: &str) -> Option<Row> {
    let fields: Vec<&str> = row.split_whitespace().collect();
    let [_, _, remote, _, _, _, _, _, _, inode, ..] = fields[..] else { return None };
    Some(Row { remote: parse_address(remote)?, inode: inode.to_owned() })
}

/// The kernel prints an address as 32-bit words in the machine's own byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    let printed = hex::decode(address).ok()?;
    let (words, _) = printed.as_chunks::<4>();
    let octets: Vec<u8> = words.iter().flat_map(|word| u32::from_be_bytes(*word).to_ne_bytes()).collect();
    let address = match <[u8; 4]>::try_from(&octets[..]) {
        Ok(octets) => IpAddr::from(octets),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&octets[..]).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}
