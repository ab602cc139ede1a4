//! Answering a scrape: the gauges are read from the running controller, and all is written as text.

use berth_store::Log;

use super::metrics::{Metrics, labels};
use super::objects::Shared;
use super::status::Env;

/// What gauges are read from at each scrape.
pub struct Sample<'a> {
    pub env: &'a Env,
    pub log: &'a Log,
    pub is_log_failing: bool,
}

impl Metrics {
    pub fn render(&self, is_ready: bool, sample: Option<Sample>) -> String {
        // Held throughout, so that two scrapes cannot see each other's half-filled gauges.
        let registry = self.registry.lock();
        self.ready.set(is_ready.into());
        if let Some(sample) = sample {
            self.sample(sample);
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        classic(&text)
    }

    fn sample(&self, Sample { env, log, is_log_failing }: Sample) {
        // In the order in which a change passes through, so that none slips between two readings.
        self.sample_unread(env);
        let status = log.status().borrow().clone();
        self.log_size.set(log.size() as i64);
        self.log_sequence.set(status.head.seq as i64);
        self.log_failing.set(is_log_failing.into());
        self.status_backlog.set(env.queue.backlog() as i64);
        self.pools.sample(&env.shared.view);
        self.sample_problems(&env.shared);
        for section in self.sections.read().iter() {
            section.sample(&env.shared.view);
        }
    }

    /// Under one hold of the cache's lock, which the reactor keeps until it has acted on what it read.
    fn sample_unread(&self, env: &Env) {
        let cache = env.shared.cache.read();
        for watched in cache.watched.values() {
            let labels = labels([("api", &watched.resource.api_version()), ("resource", watched.resource.plural)]);
            self.watch_version.get_or_create(&labels).set(watched.version as i64);
            self.watch_objects.get_or_create(&labels).set(watched.objects as i64);
        }
        self.unfinished.set((env.inlet.unread() + env.engine.unfinished()) as i64);
    }

    fn sample_problems(&self, shared: &Shared) {
        self.problems.clear();
        for problem in shared.live_problems() {
            let pool = problem.pool.as_deref().unwrap_or_default();
            let labels = labels([("pool", pool), ("reason", &problem.reason), ("severity", problem.severity.into())]);
            self.problems.get_or_create(&labels).inc();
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
