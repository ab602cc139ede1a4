//! Prometheus metrics. No label takes a value that a tenant can choose without limit.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::balancer::Outcome;
use berth_actors::runtime::View;
use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::usage;
use crate::cluster::Resource;

pub type Labels = Vec<(&'static str, String)>;
pub type Gauges = Family<Labels, Gauge>;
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

/// Metrics that only one front door has.
pub trait Section: Any + Send + Sync {
    fn register(registry: &mut Registry) -> Self
    where
        Self: Sized;

    /// Sets its gauges, at each scrape.
    fn sample(&self, view: &View);
}

pub struct Metrics {
    pub(super) registry: Mutex<Registry>,
    pub(super) sections: RwLock<Vec<Arc<dyn Section>>>,
    pub recoveries: Counter,
    pub panics: Counter,
    pub all_panics: Counter,
    pub crashes: Counter,
    pub records: Counter,
    pub log_limit: Gauge,
    pub log_cut_by_size: Gauge,
    pub commit_seconds: Histogram,
    pub confirm_seconds: Histograms,
    driver_calls: Family<Labels, Counter>,
    driver_seconds: Histograms,
    api_writes: Family<Labels, Counter>,
    pub(super) pools: PoolGauges,
    pub(super) problems: Gauges,
    pub(super) ready: Gauge,
    pub(super) log_size: Gauge,
    pub(super) log_sequence: Gauge,
    pub(super) log_failing: Gauge,
    pub(super) status_backlog: Gauge,
    pub(super) unfinished: Gauge,
    pub(super) watch_version: Gauges,
    pub(super) watch_objects: Gauges,
}

pub(super) struct PoolGauges {
    balancers: Gauges,
    used: Gauges,
    capacity: Gauges,
    cooling: Gauges,
    claims: Gauges,
    waiting: Gauges,
    failing: Gauges,
    orphans: Gauges,
}

impl PoolGauges {
    fn register(registry: &mut Registry) -> Self {
        let mut gauges = |name, help| add(registry, name, help, Gauges::default());
        Self {
            balancers: gauges("berth_pool_balancers", "Balancers in the pool"),
            used: gauges("berth_pool_listeners_used", "Listener slots in use"),
            capacity: gauges(
                "berth_pool_listeners_capacity",
                "Listener slots in use, and those that new claims could get, counting the port range, cooling ports and cordons",
            ),
            cooling: gauges("berth_pool_ports_cooling", "Released ports that only their last owner may have"),
            claims: gauges("berth_pool_claims", "Claims that have a place"),
            waiting: gauges("berth_pool_claims_waiting", "Claims that wait for a place"),
            failing: gauges(
                "berth_pool_operations_failing",
                "Driver operations that are being retried after a failure",
            ),
            orphans: gauges("berth_pool_orphans", "Listeners with Berth's mark that no claim holds"),
        }
    }

    pub(super) fn sample(&self, view: &View) {
        for gauges in [
            &self.balancers,
            &self.used,
            &self.capacity,
            &self.cooling,
            &self.claims,
            &self.waiting,
            &self.failing,
            &self.orphans,
        ] {
            gauges.clear();
        }
        for pool in view.pools() {
            let balancers: Vec<_> = pool.balancers.keys().filter_map(|name| view.balancer(name)).collect();
            let failing: usize = balancers.iter().map(|balancer| view.failing(&balancer.name)).sum();
            let foreign = balancers.iter().flat_map(|balancer| balancer.foreign.values());
            let orphans = foreign.filter(|is_orphan| **is_orphan).count();
            let usage = usage(&pool, &balancers);
            let set = |gauges: &Gauges, value: i64| gauges.get_or_create(&labels([("pool", &pool.name)])).set(value);
            set(&self.balancers, usage.balancers.into());
            set(&self.used, usage.used.into());
            set(&self.capacity, usage.capacity as i64);
            set(&self.cooling, usage.cooling.into());
            set(&self.claims, usage.claims.into());
            set(&self.waiting, usage.waiting.into());
            set(&self.failing, failing as i64);
            set(&self.orphans, orphans as i64);
        }
    }
}

impl Metrics {
    pub fn new() -> Arc<Self> {
        let mut registry = Registry::default();
        let histograms = || Histograms::new_with_constructor(seconds);
        let r = &mut registry;
        Arc::new(Self {
            pools: PoolGauges::register(r),
            problems: add(
                r,
                "berth_problems",
                "What is wrong with pools, balancers and claims, by the reason in their conditions",
                Gauges::default(),
            ),
            all_panics: add(r, "berth_panics", "Panics of any task, actors included", Counter::default()),
            crashes: add(
                r,
                "berth_crashes",
                "1 if the Berth before this one did not stop in order",
                Counter::default(),
            ),
            ready: add(r, "berth_ready", "1 while this Berth holds the Lease and is acting", Gauge::default()),
            log_size: add(r, "berth_log_size_bytes", "Size of the log's sealed files", Gauge::default()),
            log_limit: add(r, "berth_log_limit_bytes", "The size that the log is kept within", Gauge::default()),
            log_cut_by_size: add(
                r,
                "berth_log_cut_by_size",
                "1 while size keeps complete history shorter than its age",
                Gauge::default(),
            ),
            log_sequence: add(r, "berth_log_sequence", "The last record on disk", Gauge::default()),
            log_failing: add(r, "berth_log_failing", "1 while the log cannot be written", Gauge::default()),
            status_backlog: add(
                r,
                "berth_status_backlog",
                "Objects whose status has yet to be compared and written",
                Gauge::default(),
            ),
            unfinished: add(
                r,
                "berth_work_unfinished",
                "Changes, commits and driver calls that are under way",
                Gauge::default(),
            ),
            watch_version: add(
                r,
                "berth_watch_version",
                "The resource version that the cache has reached",
                Gauges::default(),
            ),
            watch_objects: add(r, "berth_watch_objects", "Objects in the cache", Gauges::default()),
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
            sections: RwLock::default(),
            registry: Mutex::new(registry),
        })
    }

    /// A door's own metrics. They are registered at the first call.
    pub fn section<T: Section>(&self) -> Arc<T> {
        let find = || {
            let sections = self.sections.read();
            sections.iter().find_map(|section| (section.clone() as Arc<dyn Any + Send + Sync>).downcast().ok())
        };
        find().unwrap_or_else(|| {
            let mut registry = self.registry.lock();
            // Another caller may have registered it while this one waited for the lock.
            find().unwrap_or_else(|| {
                let section = Arc::new(T::register(&mut registry));
                self.sections.write().push(section.clone());
                section
            })
        })
    }

    pub fn driver_call(&self, driver: &str, operation: &str, outcome: &Outcome, took: Duration) {
        let outcome = match outcome {
            Outcome::Done(_) => "done",
            Outcome::Running { .. } => "running",
            Outcome::Refused(_) => "refused",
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
}
