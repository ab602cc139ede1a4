//! The driver's counters and gauges.

use prometheus_client::encoding::text;
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use prometheus_client::registry::Registry;

/// Clones share their values.
#[derive(Clone, Default)]
pub struct Metrics {
    pub changes: Counter,
    pub reloads: Counter,
    pub starts: Counter,
    pub evictions: Counter,
    pub up: Gauge,
    pub old_workers: Gauge,
    pub unbound: Gauge,
}

impl Metrics {
    pub fn encode(&self) -> String {
        let Self { changes, reloads, starts, evictions, up, old_workers, unbound } = self.clone();
        let mut registry = Registry::with_prefix("berth_nginx");
        registry.register("changes", "Requests that changed the state", changes);
        registry.register("reloads", "Reloads asked of nginx", reloads);
        registry.register("starts", "Times that nginx was started", starts);
        registry.register("evictions", "Old workers ended with TCP connections open", evictions);
        registry.register("up", "Whether nginx serves the state", up);
        registry.register("old_workers", "Replaced workers that still run", old_workers);
        registry.register("unbound_ports", "Ports lost while nginx was down", unbound);
        let mut exposition = String::new();
        text::encode(&mut exposition, &registry).map(|()| exposition).unwrap_or_default()
    }
}
