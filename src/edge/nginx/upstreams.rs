//! Each listener's backends, as nginx is to know them.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::state::{Listener, State};

/// The backends that take traffic, with their weights.
pub type Weights = BTreeMap<SocketAddr, u32>;

/// The saved backends, by the name of their upstream.
#[derive(Clone, Default)]
pub struct Upstreams {
    latest_revision: u64,
    by_name: HashMap<String, Upstream>,
}

#[derive(Clone, Default)]
pub struct Upstream {
    /// Rises with each change. At 0 the upstream has never had a backend, so nginx need be told nothing.
    pub revision: u64,
    pub weights: Arc<Weights>,
}

impl Upstreams {
    /// The upstreams of `state`, where those that are unchanged keep their revision.
    pub fn after(&self, state: &State) -> Self {
        let revision = self.latest_revision + 1;
        // An adopted nginx may hold anything.
        let is_start = self.latest_revision == 0;
        let mut by_name = HashMap::new();
        for listener in state.nginx_listeners() {
            let name = upstream_name(listener);
            let weights = weights(listener);
            let mut upstream = self.get(&name);
            // A bare port answers 404 only once nginx has been told that it has no backends.
            let must_be_told = upstream.revision == 0 && (is_start || listener.place.is_bare_port());
            if must_be_told || *upstream.weights != weights {
                upstream = Upstream { revision, weights: Arc::new(weights) };
            }
            by_name.insert(name, upstream);
        }
        Self { latest_revision: revision, by_name }
    }

    pub fn get(&self, name: &str) -> Upstream {
        self.by_name.get(name).cloned().unwrap_or_default()
    }
}

/// It cannot be guessed, so the resolver tells other programs on the machine nothing.
pub fn upstream_name(listener: &Listener) -> String {
    format!("u{}", hex::encode(&Sha256::digest(&listener.id)[..12]))
}

/// The weights are the smallest with the same ratios, since hashing takes time and memory for each unit.
pub fn weights(listener: &Listener) -> Weights {
    let serving = || listener.backends.iter().filter(|(_, weight)| **weight > 0);
    let unit = serving().map(|(_, weight)| *weight).reduce(greatest_common_divisor).unwrap_or(1);
    serving().map(|(address, weight)| (*address, weight / unit)).collect()
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
