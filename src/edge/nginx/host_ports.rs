//! The ports that other programs on this machine hold, and that Berth therefore must not grant.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use tokio::sync::watch;

use super::place::Socket;
use super::sockets;
use crate::hooks::server::ReservedPorts;
use crate::support::PortSet;

pub struct HostPorts {
    pub balancers: Vec<IpAddr>,
    /// Where the driver serves its hooks.
    pub hooks: SocketAddr,
    /// From `--reserved-ports`.
    pub listed: PortSet,
    /// The sockets that nginx and the relay hold, or are being told to.
    pub own: watch::Receiver<BTreeSet<Socket>>,
}

impl HostPorts {
    /// The sockets that others have bound to this very address. They are its foreign listeners.
    pub fn foreign_on(&self, balancer: IpAddr) -> Vec<Socket> {
        let mut foreign = self.foreign();
        foreign.retain(|socket| socket.address().ip() == balancer);
        foreign
    }

    /// The ports that no balancer can have. A pool blocks these, so they use up none of its listeners.
    pub fn reserved(&self) -> ReservedPorts {
        let foreign: BTreeSet<SocketAddr> = self.foreign().into_iter().map(Socket::address).collect();
        let is_taken_on_all = |port: u16| self.balancers.iter().all(|ip| foreign.contains(&SocketAddr::new(*ip, port)));
        let mut ports = self.listed.clone();
        for address in &foreign {
            if address.ip().is_unspecified() || is_taken_on_all(address.port()) {
                ports.0.insert(address.port());
            }
        }
        if self.balancers.contains(&self.hooks.ip()) {
            ports.0.insert(self.hooks.port());
        }
        let host = Some(self.hooks.ip()).filter(|ip| !ip.is_unspecified());
        ReservedPorts { ports: ports.to_string(), host }
    }

    fn foreign(&self) -> Vec<Socket> {
        // A reload can open or close a socket while the table is read.
        let own_before = self.own.borrow().clone();
        let mut listening = sockets::listening();
        let own_after = self.own.borrow();
        listening.retain(|socket| !own_before.contains(socket) && !own_after.contains(socket));
        listening
    }
}
