//! The machine's sockets, as Linux's `/proc/net` shows them.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use super::place::Socket;

const LISTENING: &str = "0A";
/// Linux's default for the first port that it picks by itself.
const FIRST_EPHEMERAL_PORT: u16 = 32768;

struct Row {
    local: SocketAddr,
    remote: SocketAddr,
    is_listening: bool,
    inode: String,
}

/// The sockets on which programs wait for clients.
pub fn listening() -> Vec<Socket> {
    // The listening sockets come first, and a busy machine has many others.
    let tcp = ["tcp", "tcp6"].into_iter().flat_map(|table| rows(table).take_while(|row| row.is_listening));
    let tcp = tcp.map(|row| Socket::Tcp(row.local));
    // A UDP client that is not connected looks like a server, but for its port.
    let is_server = |row: &Row| {
        let may_be_client = row.local.ip().is_unspecified() && row.local.port() >= FIRST_EPHEMERAL_PORT;
        row.remote.port() == 0 && !may_be_client
    };
    tcp.chain(udp_rows().filter(is_server).map(|row| Socket::Udp(row.local))).collect()
}

/// The inodes of all UDP and Unix sockets. A table that changes while it is read can miss a row,
/// so a socket that is not here only may be a TCP connection.
pub fn inodes_without_tcp() -> HashSet<String> {
    let unix = fs::read_to_string("/proc/net/unix").unwrap_or_default();
    let unix = unix.lines().filter_map(|row| row.split_whitespace().nth(6)).map(str::to_owned);
    udp_rows().map(|row| row.inode).chain(unix).collect()
}

fn udp_rows() -> impl Iterator<Item = Row> {
    rows("udp").chain(rows("udp6"))
}

fn rows(table: &str) -> impl Iterator<Item = Row> + use<> {
    let lines = File::open(format!("/proc/net/{table}")).into_iter().flat_map(|file| BufReader::new(file).lines());
    lines.map_while(Result::ok).filter_map(|row| parse_row(&row))
}

fn parse_row(row: &str) -> Option<Row> {
    let fields: Vec<&str> = row.split_whitespace().collect();
    let [_, local, remote, state, _, _, _, _, _, inode, ..] = fields[..] else { return None };
    Some(Row {
        local: parse_address(local)?,
        remote: parse_address(remote)?,
        is_listening: state == LISTENING,
        inode: inode.to_owned(),
    })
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
