//! What the relay is to serve.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::edge::nginx::place::Protocol;
use crate::edge::nginx::settings::Scheduler;
use crate::edge::nginx::state::{Listener, State};

/// Each port's route, by its address.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Routes(pub(super) BTreeMap<SocketAddr, Route>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Route {
    /// A later listener on the same port inherits no flow.
    pub listener_id: String,
    /// Each backend's weight. At 0 it keeps its flows, and gets no new ones.
    pub backends: BTreeMap<SocketAddr, u32>,
    pub scheduler: Scheduler,
    /// Networks with their prefix lengths. Empty admits everyone.
    source_ranges: Vec<(IpAddr, u8)>,
    pub idle_timeout: Duration,
    pub limits: FlowLimits,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct FlowLimits {
    per_client: usize,
    per_port: usize,
    all_ports: usize,
    /// What a port may have even when floods of other ports have used up `all_ports`.
    assured: usize,
}

impl Routes {
    pub fn of(state: &State, max_connections: u64) -> Self {
        let is_relayed = |listener: &&Listener| {
            listener.place.protocol == Protocol::Udp && !state.unbound.contains(&listener.place.socket())
        };
        let listeners: Vec<_> = state.listeners.iter().filter(is_relayed).collect();
        let limits = FlowLimits::new(max_connections as usize, listeners.len());
        Self(listeners.into_iter().map(|listener| (listener.place.address, Route::of(listener, limits))).collect())
    }
}

impl Route {
    fn of(listener: &Listener, limits: FlowLimits) -> Self {
        let settings = &listener.settings;
        Self {
            listener_id: listener.id.clone(),
            backends: listener.backends.clone(),
            scheduler: settings.scheduler,
            source_ranges: settings.source_ranges.iter().map(|range| (range.network, range.prefix_length)).collect(),
            idle_timeout: Duration::from_secs(settings.idle_seconds.into()),
            limits,
        }
    }

    pub fn admits(&self, client: IpAddr) -> bool {
        let holds_client =
            |&(network, length): &(IpAddr, u8)| IpNet::new(network, length).is_ok_and(|range| range.contains(&client));
        self.source_ranges.is_empty() || self.source_ranges.iter().any(holds_client)
    }
}

impl FlowLimits {
    /// The assured flows come on top of `all_ports`, so there are never more than `max_connections`.
    fn new(max_connections: usize, ports: usize) -> Self {
        let all_ports = max_connections / 2;
        let assured = all_ports / ports.max(1);
        Self { per_client: max_connections / 8, per_port: max_connections / 4, all_ports, assured }
    }

    /// Whether there is room for one more, given how many flows there are.
    pub fn have_room(self, of_client: usize, of_port: usize, of_all_ports: usize) -> bool {
        let is_within_total = of_all_ports < self.all_ports || of_port < self.assured;
        of_client < self.per_client && of_port < self.per_port && is_within_total
    }
}
