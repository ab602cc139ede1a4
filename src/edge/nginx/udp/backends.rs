//! Which of a port's backends gets a new flow.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::routes::Route;
use crate::edge::nginx::settings::Scheduler;

/// As long as nginx sets a failed backend aside.
const TIME_ASIDE: Duration = Duration::from_secs(10);

/// What a port has learnt of its backends from its flows.
#[derive(Default)]
pub struct Backends(HashMap<SocketAddr, Backend>);

#[derive(Default)]
struct Backend {
    flows: usize,
    failed: Option<Instant>,
}

impl Backends {
    /// One that is set aside is chosen only if all are.
    pub fn choose(&self, route: &Route, client: SocketAddr) -> Option<SocketAddr> {
        let cost = |backend: SocketAddr| match route.scheduler {
            Scheduler::Wrr => distance(client, backend),
            Scheduler::IpHash => distance(client.ip(), backend),
            Scheduler::LeastConn => (self.0.get(&backend).map_or(0, |known| known.flows) + 1) as f64,
        };
        let open = route.backends.iter().filter(|(_, weight)| **weight > 0);
        let ranked =
            open.map(|(&backend, &weight)| (self.is_aside(backend), cost(backend) / f64::from(weight), backend));
        let (.., best) = ranked.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))?;
        Some(best)
    }

    pub fn is_aside(&self, backend: SocketAddr) -> bool {
        self.0.get(&backend).and_then(|known| known.failed).is_some_and(|failed| failed.elapsed() < TIME_ASIDE)
    }

    pub fn set_aside(&mut self, backend: SocketAddr) {
        self.0.entry(backend).or_default().failed = Some(Instant::now());
    }

    pub fn add_flow(&mut self, backend: SocketAddr) {
        self.0.entry(backend).or_default().flows += 1;
    }

    pub fn remove_flow(&mut self, backend: SocketAddr) {
        self.0.entry(backend).and_modify(|known| known.flows -= 1);
    }

    pub fn forget_all_but_those_of(&mut self, route: &Route) {
        self.0.retain(|backend, _| route.backends.contains_key(backend));
    }
}

/// Rendezvous hashing: a client goes to the nearest backend, so a new backend takes only its own share of
/// clients. The distances are exponentially distributed, so dividing them by weights gives those proportions.
fn distance(client: impl Hash, backend: SocketAddr) -> f64 {
    let mut hasher = DefaultHasher::new();
    (client, backend).hash(&mut hasher);
    -(hasher.finish() as f64 / u64::MAX as f64).ln()
}
