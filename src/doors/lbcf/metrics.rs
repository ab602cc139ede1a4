//! LBCF's metrics, under its names.

use std::sync::Arc;

use berth_actors::runtime::View;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use crate::capabilities::lbcf::{BIND_KIND, CallReport, CallResult};
use crate::reconcile;
use crate::reconcile::metrics::{Histograms, Labels, Section, add, labels, seconds};
use crate::reconcile::status::Env;

/// The counters are gauges, since a counter's name would gain `_total`.
pub struct Metrics {
    calls: Family<Labels, Gauge>,
    errors: Family<Labels, Gauge>,
    fails: Family<Labels, Gauge>,
    latency: Histograms,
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
        let mut of_load_balancers = 0;
        let mut of_binds = 0;
        let mut of_records = 0;
        for balancer in view.balancers().iter().filter(|balancer| !balancer.spec.is_pooled()) {
            let is_of_bind = balancer.name.split_once('/').is_some_and(|(kind, _)| kind == BIND_KIND);
            for work in balancer.pending().iter().filter(|work| work.every.is_none()) {
                match work.op.backend() {
                    Some(_) => of_records += 1,
                    None if is_of_bind => of_binds += 1,
                    None => of_load_balancers += 1,
                }
            }
        }
        for (kind, count) in [("LoadBalancer", of_load_balancers), ("Bind", of_binds), ("BackendRecord", of_records)] {
            self.pending.get_or_create(&labels([("key_kind", kind)])).set(count);
        }
    }
}

/// Counts a call to a `LoadBalancerDriver`, whether the door or the driver made it.
pub fn count_call(all: &reconcile::Metrics, report: &CallReport) {
    let metrics = all.section::<Metrics>();
    let driver = format!("{}/{}", report.driver.namespace(), report.driver.name());
    let labels = labels([("driver_name", &driver), ("webhook_name", report.hook)]);
    metrics.calls.get_or_create(&labels).inc();
    // Adding 0 makes the series exist.
    metrics.errors.get_or_create(&labels).inc_by((report.result == CallResult::NoUsableAnswer).into());
    metrics.fails.get_or_create(&labels).inc_by((report.result == CallResult::Refused).into());
    metrics.latency.get_or_create(&labels).observe(report.took.as_secs_f64());
}

impl Metrics {
    /// Both API groups share them.
    pub fn of(env: &Env) -> Arc<Self> {
        env.metrics.section()
    }

    pub async fn time<T>(&self, kind: &str, operation: &str, write: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let outcome = write.await;
        let labels = labels([("k8s_op_obj", kind), ("k8s_op_type", operation)]);
        self.operations.get_or_create(&labels).observe(started.elapsed().as_secs_f64());
        outcome
    }
}
