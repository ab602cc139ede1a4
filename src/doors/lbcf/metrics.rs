//! LBCF's metrics, under its names.

use std::sync::Arc;
use std::time::Instant;

use berth_actors::runtime::View;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::reconcile::metrics::{Histograms, Labels, Section, add, labels, seconds};
use crate::reconcile::status::Env;

/// The counters are gauges, since a counter's name would gain `_total`.
pub struct Metrics {
    pub calls: Family<Labels, Gauge>,
    pub errors: Family<Labels, Gauge>,
    pub fails: Family<Labels, Gauge>,
    pub latency: Histograms,
    pub working: Family<Labels, Gauge>,
    pub processing: Histograms,
    pending: Family<Labels, Gauge>,
    operations: Histograms,
}

impl Section for Metrics {
    fn register(r: &mut Registry) -> Self {
        let histograms = || Histograms::new_with_constructor(seconds);
        Self {
            calls: add(r, "webhook_calls", "Calls to LoadBalancerDrivers", Family::default()),
            errors: add(r, "webhook_errors", "Calls that got no usable answer", Family::default()),
            fails: add(r, "webhook_fails", "Calls that the driver refused", Family::default()),
            latency: add(r, "webhook_latency", "Seconds that calls took", histograms()),
            working: add(r, "working_key", "LBCF objects that are being written", Family::default()),
            processing: add(r, "key_process_latency", "Seconds to bring an LBCF object up to date", histograms()),
            pending: add(r, "pending_key", "LBCF objects that wait for their driver", Family::default()),
            operations: add(r, "k8s_operation_latency", "Seconds that writes of LBCF objects took", histograms()),
        }
    }

    fn sample(&self, view: &View) {
        let mut counts = [("LoadBalancer", 0), ("Bind", 0), ("BackendRecord", 0)];
        for balancer in view.balancers().iter().filter(|balancer| !balancer.spec.is_pooled()) {
            for work in balancer.pending().iter().filter(|work| work.every.is_none()) {
                let kind = if work.op.backend().is_some() { 2 } else { balancer.name.starts_with("bind/").into() };
                counts[kind].1 += 1;
            }
        }
        for (kind, count) in counts {
            self.pending.get_or_create(&labels([("key_kind", kind)])).set(count);
        }
    }
}

impl Metrics {
    /// Both API groups share them.
    pub fn of(env: &Env) -> Arc<Self> {
        env.metrics.section()
    }

    pub async fn time<T>(&self, kind: &str, operation: &str, write: impl Future<Output = T>) -> T {
        let (started, outcome) = (Instant::now(), write.await);
        let labels = labels([("k8s_op_obj", kind), ("k8s_op_type", operation)]);
        self.operations.get_or_create(&labels).observe(started.elapsed().as_secs_f64());
        outcome
    }
}
