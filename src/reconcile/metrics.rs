//! Prometheus metrics. No label takes a value that a tenant can choose without limit.

use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::balancer::Outcome;
use berth_actors::runtime::View;
use berth_store::Log;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::cluster::Resource;
use crate::doors::berth::usage;
use crate::reconcile::status::Queue;

pub type Labels = Vec<(&'static str, String)>;
pub type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

pub fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.000_5, 3.0, 13))
}

pub fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}

/// Registers a metric, and gives it back.
pub fn add<M: prometheus_client::registry::Metric + Clone>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    registry.register(name, help, metric.clone());
    metric
}

pub struct Metrics {
    registry: Mutex<Registry>,
    pub lbcf: crate::doors::lbcf::Metrics,
    pub recoveries: Counter,
    pub panics: Counter,
    pub records: Counter,
    pub commit_seconds: Histogram,
    pub confirm_seconds: Histograms,
    driver_calls: Family<Labels, Counter>,
    driver_seconds: Histograms,
    api_writes: Family<Labels, Counter>,
    pool_gauges: [Family<Labels, Gauge>; 7],
    gauges: [Gauge; 5],
}

/// What gauges are read from at each scrape.
pub struct Sample<'a> {
    pub view: &'a View,
    pub log: &'a Log,
    pub queue: &'a Queue,
}

impl Metrics {
    pub fn new() -> Arc<Self> {
        let mut registry = Registry::default();
        let histograms = || Histograms::new_with_constructor(seconds);
        let r = &mut registry;
        let pool_gauges = [
            ("berth_pool_balancers", "Balancers in the pool"),
            ("berth_pool_listeners_used", "Listener slots in use"),
            ("berth_pool_listeners_capacity", "Listener slots, those of balancers yet to be created included"),
            ("berth_pool_claims", "Claims that have a place"),
            ("berth_pool_claims_waiting", "Claims that wait for a place"),
            ("berth_pool_operations_failing", "Driver operations that are being retried after a failure"),
            ("berth_pool_orphans", "Listeners with Berth's mark that no claim holds"),
        ];
        let gauges = [
            ("berth_ready", "1 while this Berth holds the Lease and is acting"),
            ("berth_log_size_bytes", "Size of the log's sealed files"),
            ("berth_log_sequence", "The last record on disk"),
            ("berth_log_failing", "1 while the log cannot be written"),
            ("berth_status_backlog", "Objects whose status has yet to be compared and written"),
        ];
        Arc::new(Self {
            pool_gauges: pool_gauges.map(|(name, help)| add(r, name, help, Family::default())),
            gauges: gauges.map(|(name, help)| add(r, name, help, Gauge::default())),
            recoveries: add(
                r,
                "berth_recoveries",
                "Starts that found the log missing, stale or damaged",
                Counter::default(),
            ),
            panics: add(r, "berth_actor_panics", "Actors rebuilt from the log after a panic", Counter::default()),
            records: add(r, "berth_log_records", "Records appended", Counter::default()),
            commit_seconds: add(r, "berth_log_commit_seconds", "Time from a decision until it is on disk", seconds()),
            confirm_seconds: add(
                r,
                "berth_confirm_seconds",
                "Time from a recorded change until the driver confirmed it",
                histograms(),
            ),
            driver_calls: add(r, "berth_driver_calls", "Driver operations, by outcome", Family::default()),
            driver_seconds: add(r, "berth_driver_call_seconds", "Time that driver operations took", histograms()),
            api_writes: add(r, "berth_api_writes", "Writes to the API server, the Lease aside", Family::default()),
            lbcf: crate::doors::lbcf::Metrics::new(r),
            registry: Mutex::new(registry),
        })
    }

    pub fn driver_call(&self, driver: &str, operation: &str, outcome: &Outcome, took: Duration) {
        let outcome = match outcome {
            Outcome::Done(_) => "done",
            Outcome::Running { .. } => "running",
            Outcome::Failed { .. } => "failed",
        };
        self.driver_calls
            .get_or_create(&labels([("driver", driver), ("operation", operation), ("outcome", outcome)]))
            .inc();
        self.driver_seconds
            .get_or_create(&labels([("driver", driver), ("operation", operation)]))
            .observe(took.as_secs_f64());
    }

    pub fn api_write(&self, resource: &Resource, is_ok: bool) {
        let outcome = if is_ok { "done" } else { "failed" };
        self.api_writes.get_or_create(&labels([("resource", resource.plural), ("outcome", outcome)])).inc();
    }

    pub fn render(&self, is_ready: bool, sample: Option<Sample>) -> String {
        // Held throughout, so that two scrapes cannot see each other's half-filled gauges.
        let registry = self.registry.lock();
        self.gauges[0].set(is_ready.into());
        sample.into_iter().for_each(|sample| self.sample(&sample));
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        classic(&text)
    }

    fn sample(&self, Sample { view, log, queue }: &Sample) {
        let status = log.status().borrow().clone();
        let values = [log.size(), status.head.seq, status.failure.is_some().into(), queue.backlog() as u64];
        self.gauges[1..].iter().zip(values).for_each(|(gauge, value)| _ = gauge.set(value as i64));

        self.lbcf.sample(view);
        self.pool_gauges.iter().for_each(Family::clear);
        for pool in view.pools() {
            let balancers: Vec<_> = pool.members.keys().filter_map(|name| view.balancer(name)).collect();
            let failing: usize = balancers.iter().map(|balancer| view.failing(&balancer.name)).sum();
            let orphans =
                balancers.iter().flat_map(|balancer| balancer.foreign.values()).filter(|is_orphan| **is_orphan).count();
            let used = usage(&pool, &balancers);
            let [balancers, slots, claims, waiting] =
                [used.balancers, used.used, used.claims, used.waiting].map(u64::from);
            let values = [balancers, slots, used.capacity, claims, waiting, failing as u64, orphans as u64];
            for (gauge, value) in self.pool_gauges.iter().zip(values) {
                gauge.get_or_create(&labels([("pool", &pool.name)])).set(value as i64);
            }
        }
    }
}

/// OpenMetrics text as Prometheus' own format, which every scraper reads: there, a counter is
/// described under the name that ends in `_total`.
fn classic(text: &str) -> String {
    let counters: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter")).collect();
    let line = |line: &str| match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
        ["#", "EOF"] => String::new(),
        ["#", what, name, rest] if counters.contains(&name) => format!("# {what} {name}_total {rest}\n"),
        _ => format!("{line}\n"),
    };
    text.lines().map(line).collect()
}
