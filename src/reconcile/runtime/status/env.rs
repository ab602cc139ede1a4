//! What status jobs work with, and what they remember between runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use berth_actors::model::ObjectRef;
use berth_actors::runtime::Engine;
use berth_store::Log;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::contest::Contests;
use super::repeats::Repeats;
use super::told_moves::ToldMoves;
use crate::api::Problem;
use crate::capabilities::delegated::ServiceWrite;
use crate::cluster::{ApiError, Fence, Kube, Write};
use crate::reconcile::objects::{Inlet, Shared};
use crate::reconcile::queue::{Job, Queue};
use crate::reconcile::{DryRun, Metrics};
use crate::support::Backoff;

/// How many conflicts in a row a job may meet before they are logged.
const QUIET_CONFLICTS: u32 = 4;
pub(super) const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(15);

pub struct Env {
    pub kube: Kube,
    pub shared: Arc<Shared>,
    pub engine: Engine,
    pub log: Log,
    /// Cancelling it has this Berth start again.
    pub start_again: CancellationToken,
    pub queue: Arc<Queue>,
    pub inlet: Inlet,
    pub fence: Fence,
    /// That of this Berth's start.
    pub epoch: u64,
    pub metrics: Arc<Metrics>,
    /// How long both ends of a move are published before the old one goes, if the operator has said.
    pub move_grace: Option<Duration>,
    /// Set for a dry run, which gets the writes instead of the cluster.
    pub dry_run: Option<Arc<DryRun>>,
    pub memory: Memory,
    /// Tells the drivers of a write that a cloud's own controller should act on.
    pub note_service_write: Box<dyn Fn(&ServiceWrite) + Send + Sync>,
}

impl Env {
    /// Only a start compares the log with the cluster, and a start moves no port.
    pub fn compare_again(&self, why: &str) {
        if self.fence.is_open() && !self.start_again.is_cancelled() {
            tracing::warn!("{why}; starting again, to compare the log with the cluster");
            self.start_again.cancel();
        }
    }

    /// Makes a write, but only while this Berth holds the Lease.
    pub async fn send<T: DeserializeOwned>(&self, write: &Write) -> Result<T, ApiError> {
        let send = async {
            let reply = self.fence.guard(self.kube.write(write)).await;
            self.metrics.api_write(write.resource, reply.is_ok());
            reply
        };
        self.memory.repeats.pace(write, send).await
    }
}

/// What jobs remember between runs. Losing it only makes them wait again.
#[derive(Default)]
pub struct Memory {
    /// Why the API server last refused a claim's LoadBalancer Service.
    pub refusals: Mutex<HashMap<ObjectRef, Problem>>,
    pub contests: Contests,
    pub moves: ToldMoves,
    repeats: Repeats,
    /// Whether the API server is known to store a Service's `ipMode`.
    pub keeps_ip_mode: AtomicBool,
    failures: Mutex<HashMap<Job, Failures>>,
    /// What each job last told of in an Event.
    pub(super) told: Mutex<HashMap<Job, String>>,
    /// What each job is timing.
    pub(super) waits: Mutex<HashMap<Job, Wait>>,
}

/// Something that a job has found in every run since a certain time.
#[derive(Clone)]
pub(super) struct Wait {
    pub cause: String,
    pub since: Instant,
}

/// A job's failures in a row.
struct Failures {
    count: u32,
    backoff: Backoff,
}

impl Memory {
    /// When to try a job again, if it failed.
    pub(super) fn retry_after(&self, job: &Job, outcome: Result<(), ApiError>) -> Option<Duration> {
        let mut all = self.failures.lock();
        let Err(error) = outcome else {
            all.remove(job);
            return None;
        };
        let first = || Failures { count: 0, backoff: Backoff::new(FIRST_RETRY, MAX_RETRY) };
        let failures = all.entry(job.clone()).or_insert_with(first);
        failures.count += 1;
        // A conflict only means that the cache was behind.
        if !error.is_conflict() || failures.count > QUIET_CONFLICTS {
            tracing::warn!(object = %job.1, task = ?job.0, %error, "cannot write to the cluster; retrying");
        }
        Some(failures.backoff.next_pause())
    }
}
