//! The agent's metrics. The kernel does the counting, and each scrape reads it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use prometheus_client::encoding::text;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::kernel::table::{Count, read_counter};
use super::ports::Port;
use super::rules::Counter;

const COUNTERS: [(Counter, &str, &str); 4] = [
    (Counter::Opened, "connections", "New connections and UDP flows that a port admitted on this node"),
    (Counter::Refused, "refusals", "Packets that a port's source ranges dropped on this node"),
    (Counter::Received, "received_bytes", "Bytes from clients that entered by this node"),
    (Counter::Sent, "sent_bytes", "Bytes to clients that entered by this node"),
];

pub struct Snapshot {
    /// `None` while the rules are not in place.
    pub table: Option<&'static str>,
    pub ports: Vec<Arc<Port>>,
    pub is_ready: bool,
    pub unreachable_peers: usize,
}

/// A value for each port.
#[derive(Debug)]
struct ByPort(Vec<(Arc<Port>, u64)>);

impl Snapshot {
    pub async fn encode(&self) -> Result<String> {
        let mut registry = Registry::with_prefix("berth_agent");
        for (name, help, value) in [
            ("ready", "Whether the rules are in place and the tunnel works", self.is_ready.into()),
            ("ports", "The ports that this node carries", self.ports.len()),
            ("unreachable_peers", "Live nodes that do not answer through the tunnel", self.unreachable_peers),
        ] {
            registry.register(name, help, ConstGauge::new(value as i64));
        }
        for (counter, name, help) in COUNTERS {
            registry.register(name, help, self.read(counter).await?);
        }
        let mut exposition = String::new();
        text::encode(&mut exposition, &registry)?;
        Ok(exposition)
    }

    /// A port that has counted nothing is left out, since most nodes see few of the ports.
    async fn read(&self, counter: Counter) -> Result<ByPort> {
        let Some(table) = self.table else { return Ok(ByPort(Vec::new())) };
        let mut counts = BTreeMap::new();
        let take = |count: Count| {
            let value = if matches!(counter, Counter::Received | Counter::Sent) { count.bytes } else { count.packets };
            counts.extend((value > 0).then_some(((count.protocol, count.door), value)));
        };
        read_counter(table, counter, take).await?;
        let total = |port: &Port| port.doors.iter().filter_map(|door| counts.get(&(port.protocol, *door))).sum();
        Ok(ByPort(self.ports.iter().map(|port| (port.clone(), total(port))).filter(|(_, total)| *total > 0).collect()))
    }
}

impl EncodeMetric for ByPort {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        for (port, value) in &self.0 {
            // The encoder escapes nothing, and no name in Kubernetes has these.
            let [claim, service, name] =
                [port.claim.as_deref().unwrap_or_default(), &port.name.service, &port.name.port]
                    .map(|label| label.replace(['"', '\\', '\n'], ""));
            ConstCounter::new(*value).encode(encoder.encode_family(&[
                ("claim", claim),
                ("balancer", service),
                ("port", name),
            ])?)?;
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Counter
    }
}
