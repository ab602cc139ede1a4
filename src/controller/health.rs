//! `/healthz`, `/readyz`, `/availablez` and `/metrics`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use berth_actors::model::KnownProblem;
use berth_store::Log;
use http::{StatusCode, header};

use super::standby::PeerStatus;
use super::watchdog::Watchdog;
use crate::api::Problem;
use crate::reconcile::status::Env;
use crate::reconcile::{Metrics, Sample};

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub struct Health {
    pub metrics: Arc<Metrics>,
    /// Set once the Lease is held.
    pub running: OnceLock<(Arc<Env>, Log)>,
    pub has_started: AtomicBool,
    pub watchdog: Arc<Watchdog>,
    /// Set if this Berth has peers.
    pub peer_status: OnceLock<Arc<PeerStatus>>,
    /// Whether a standby's watches have listed.
    pub is_warm: AtomicBool,
}

impl Health {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            metrics: Metrics::new(),
            running: OnceLock::new(),
            has_started: AtomicBool::new(false),
            watchdog: Arc::default(),
            peer_status: OnceLock::new(),
            is_warm: AtomicBool::new(false),
        })
    }

    /// What is wrong with this Berth itself. Being at its start is nothing wrong.
    pub fn problem(&self) -> Option<Problem> {
        if let Some(failure) = self.log_failure() {
            return Some(Problem::new("LogFailing", failure));
        } else if self.running.get().is_some_and(|(env, _)| !env.fence.is_open()) {
            return Some(Problem::new("LeaseInDoubt", "the Lease cannot be renewed"));
        }
        self.watchdog.recent_panic().map(|panic| Problem::new("Panicked", panic))
    }

    pub fn known_problem(&self) -> Option<KnownProblem> {
        let Problem { reason, message, .. } = self.problem()?;
        Some(KnownProblem { aspect: "Ready".into(), reason: reason.into(), message, ..KnownProblem::default() })
    }

    /// Whether it has the Lease, or had it, and has read the cluster.
    pub fn is_acting(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }

    /// Why this Berth does not follow the cluster now.
    pub fn why_idle(&self) -> Option<String> {
        match self.running.get() {
            None => Some("Berth is starting, and waits for the Lease".into()),
            Some((env, _)) if !env.fence.is_open() => Some("Berth cannot renew its Lease".into()),
            Some(_) if !self.is_acting() => Some("Berth is starting, and has yet to read the cluster".into()),
            Some(_) => self.log_failure().map(|failure| format!("Berth cannot write its log: {failure}")),
        }
    }

    pub fn log_failure(&self) -> Option<String> {
        let (_, log) = self.running.get()?;
        let refusal = log.status().borrow().failure.clone();
        refusal.or_else(|| self.watchdog.hung_disk())
    }

    fn readiness(&self) -> Result<(), String> {
        if let Some(problem) = self.problem() {
            return Err(problem.message);
        }
        if self.running.get().is_none() {
            return Err("waiting for the Lease".into());
        }
        if !self.is_acting() {
            return Err("waiting for the watches to list".into());
        }
        Ok(())
    }

    /// Whether this Berth acts, or is a standby that is fit to take over.
    fn availability(&self) -> Result<(), String> {
        match self.peer_status.get().and_then(|status| status.availability()) {
            None => self.readiness(),
            Some(Ok(())) if !self.is_warm.load(Ordering::Relaxed) => Err("waiting for the watches to list".into()),
            Some(of_standby) => of_standby,
        }
    }

    pub fn routes(self: Arc<Self>) -> Router {
        let probe = |check: fn(&Self) -> Result<(), String>| {
            get(async move |State(health): State<Arc<Self>>| match check(&health) {
                Ok(()) => (StatusCode::OK, "ok".to_owned()),
                Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
            })
        };
        let metrics = async |State(health): State<Arc<Self>>| {
            if let Some(status) = health.peer_status.get() {
                status.sample(&health.metrics);
            }
            let is_log_failing = health.log_failure().is_some();
            let sample = health.running.get().map(|(env, log)| Sample { env, log, is_log_failing });
            ([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], health.metrics.render(health.readiness().is_ok(), sample))
        };
        Router::new()
            .route("/healthz", get(async || "ok"))
            .route("/readyz", probe(Self::readiness))
            .route("/availablez", probe(Self::availability))
            .route("/metrics", get(metrics))
            .with_state(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_in_any_task_is_counted_and_fails_the_readiness_check() {
        let health = Health::new();
        assert_eq!(health.problem(), None);
        health.watchdog.watch_for_panics(health.metrics.all_panics.clone());
        assert!(tokio::spawn(async { panic!("a bug in a task") }).await.is_err());
        assert!(health.readiness().unwrap_err().contains("a task has panicked"));
        assert!(health.metrics.all_panics.get() >= 1);
    }
}
