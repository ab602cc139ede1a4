//! The driver's counters and gauges.

use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

/// Clones share their values.
#[derive(Clone, Default)]
pub struct Metrics {
    pub changes: Counter,
    pub reloads: Counter,
    pub starts: Counter,
    pub evictions: Counter,
    pub refused: Family<PortLabels, Counter>,
    pub up: Gauge,
    pub old_workers: Gauge,
    pub max_old_workers: Gauge,
    pub unbound: Gauge,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct PortLabels {
    pub protocol: String,
    pub address: String,
    pub port: String,
}

impl Metrics {
    pub fn encode(&self) -> String {
        let all = self.clone();
        let mut registry = Registry::with_prefix("berth_nginx");
        registry.register("changes", "Requests that changed the state", all.changes);
        registry.register("reloads", "Reloads asked of nginx", all.reloads);
        registry.register("starts", "Times that nginx was started", all.starts);
        registry.register("evictions", "Old workers ended with TCP connections open", all.evictions);
        registry.register("refused", "Connections and UDP flows refused at a limit", all.refused);
        registry.register("up", "Whether nginx serves the state", all.up);
        registry.register("old_workers", "Replaced workers that still run", all.old_workers);
        registry.register("max_old_workers", "How many replaced workers may stay", all.max_old_workers);
        registry.register("unbound_ports", "Ports lost while nginx was down", all.unbound);
        let mut exposition = String::new();
        // Writing to a string has no failure.
        let _ = text::encode(&mut exposition, &registry);
        exposition
    }
}
