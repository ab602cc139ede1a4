//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use berth_store::Log;
use http::{StatusCode, header};

use crate::reconcile::metrics::{Metrics, Sample};
use crate::reconcile::status::Env;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub struct Health {
    pub metrics: Arc<Metrics>,
    /// Set once the Lease is held.
    pub running: OnceLock<(Arc<Env>, Log)>,
    pub has_started: AtomicBool,
}

impl Health {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { metrics: Metrics::new(), running: OnceLock::new(), has_started: AtomicBool::new(false) })
    }

    fn readiness(&self) -> Result<(), String> {
        let (env, log) = self.running.get().ok_or("waiting for the Lease")?;
        log.status().borrow().failure.clone().map_or(Ok(()), Err)?;
        match (env.fence.is_open(), self.has_started.load(Ordering::Relaxed)) {
            (false, _) => Err("the Lease cannot be renewed".into()),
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
            let sample = health.running.get().map(|(env, log)| Sample { env, log });
            ([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], health.metrics.render(health.readiness().is_ok(), sample))
        };
        let routes = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(ready));
        routes.route("/metrics", get(metrics)).with_state(self)
    }
}
