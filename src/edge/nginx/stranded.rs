//! UDP flows that are stuck on a removed backend.
//!
//! nginx keeps a flow on its backend for as long as the client sends. That lets a terminating pod
//! finish, but it holds even when the pod is gone. Only a reload then moves the flow.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::place::{Protocol, Socket};
use super::sockets;
use super::state::State;

const MAX_GRACE_SECONDS: u32 = 30;
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);

/// When to look for flows from a port to a backend that was removed from it.
#[derive(Default)]
pub struct StrandedFlows {
    checks: BTreeMap<(Socket, SocketAddr), Instant>,
}

impl StrandedFlows {
    /// Flows that fall silent expire by themselves, so they get the time for that.
    pub fn note_change(&mut self, before: &State, after: &State) {
        let before = udp_backends(before);
        let after = udp_backends(after);
        self.checks.retain(|path, _| !after.contains_key(path));
        for (path, idle_seconds) in before.into_iter().filter(|(path, _)| !after.contains_key(path)) {
            let grace = Duration::from_secs((idle_seconds.min(MAX_GRACE_SECONDS) + 1).into());
            self.checks.insert(path, Instant::now() + grace);
        }
    }

    /// A reload ends every flow.
    pub fn note_reload(&mut self) {
        self.checks.clear();
    }

    /// The ports that still have a flow to a backend whose time is up.
    pub fn ports(&mut self) -> BTreeSet<Socket> {
        let now = Instant::now();
        if self.checks.values().all(|due| *due > now) {
            return BTreeSet::new();
        }
        let peers = sockets::udp_peers();
        self.checks.retain(|(_, backend), _| peers.contains(backend));
        let mut ports = BTreeSet::new();
        for ((port, _), due) in self.checks.iter_mut().filter(|(_, due)| **due <= now) {
            ports.insert(*port);
            *due = now + RECHECK_INTERVAL;
        }
        ports
    }
}

/// Each UDP port's backends, with the port's idle timeout.
fn udp_backends(state: &State) -> BTreeMap<(Socket, SocketAddr), u32> {
    let mut backends = BTreeMap::new();
    for listener in state.listeners.iter().filter(|listener| listener.place.protocol == Protocol::Udp) {
        for &backend in listener.backends.keys() {
            backends.insert((listener.place.socket(), backend), listener.settings.idle_seconds);
        }
    }
    backends
}
