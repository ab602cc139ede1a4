//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use berth_store::Log;
use http::{StatusCode, header};

use super::watchdog::Watchdog;
use crate::api::Problem;
use crate::reconcile::metrics::{Metrics, Sample};
use crate::reconcile::status::Env;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub struct Health {
    pub metrics: Arc<Metrics>,
    /// Set once the Lease is held.
    pub running: OnceLock<(Arc<Env>, Log)>,
    pub has_started: AtomicBool,
    pub watchdog: Arc<Watchdog>,
}

impl Health {
    pub fn new() -> Arc<Self> {
        let (running, has_started, watchdog) = Default::default();
        Arc::new(Self { metrics: Metrics::new(), running, has_started, watchdog })
    }

    /// What is wrong with this Berth itself. Being at its start is nothing wrong.
    pub fn trouble(&self) -> Option<Problem> {
        if let Some(failure) = self.log_failure() {
            return Some(Problem::new("LogFailing", failure));
        } else if self.running.get().is_some_and(|(env, _)| !env.fence.is_open()) {
            return Some(Problem::new("LeaseInDoubt", "the Lease cannot be renewed"));
        }
        self.watchdog.recent_panic().map(|panic| Problem::new("Panicked", panic))
    }

    fn log_failure(&self) -> Option<String> {
        let (_, log) = self.running.get()?;
        let refusal = log.status().borrow().failure.clone();
        refusal.or_else(|| self.watchdog.hung_disk())
    }

    fn readiness(&self) -> Result<(), String> {
        if let Some(trouble) = self.trouble() {
            return Err(trouble.message);
        }
        match (self.running.get(), self.has_started.load(Ordering::Relaxed)) {
            (None, _) => Err("waiting for the Lease".into()),
            (_, false) => Err("waiting for the watches to list".into()),
            _ => Ok(()),
        }
    }

    pub fn routes(self: Arc<Self>) -> Router {
        let ready = async |State(health): State<Arc<Self>>| match health.readiness() {
            Ok(()) => (StatusCode::OK, "ok".to_owned()),
            Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
        };
        let metrics = async |State(health): State<Arc<Self>>| {
            let is_log_failing = health.log_failure().is_some();
            let sample = health.running.get().map(|(env, log)| Sample { env, log, is_log_failing });
            ([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], health.metrics.render(health.readiness().is_ok(), sample))
        };
        let routes = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(ready));
        routes.route("/metrics", get(metrics)).with_state(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_in_any_task_is_counted_and_fails_the_readiness_check() {
        let health = Health::new();
        assert_eq!(health.trouble(), None);
        health.watchdog.watch_for_panics(health.metrics.all_panics.clone());
        assert!(tokio::spawn(async { panic!("a bug in a task") }).await.is_err());
        assert!(health.readiness().unwrap_err().contains("a task has panicked"));
        assert!(health.metrics.all_panics.get() >= 1);
    }
}
