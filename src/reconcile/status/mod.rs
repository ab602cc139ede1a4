//! Writing results back to the cluster, behind the log and the driver calls.
//!
//! A job compares one object with the recorded state and writes only what differs, so repeating
//! one is harmless and a quiet restart writes nothing.

mod burst;
mod contest;
mod gate;
mod queue;
mod writer;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use berth_actors::model::{Event, ObjectRef};
use berth_actors::runtime::Engine;
use berth_actors::{Commit, State};
use futures::FutureExt;
use parking_lot::Mutex;
use queue::Job;
pub use queue::{Queue, Task};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
pub use writer::{ClusterEvent, PENDING, Writer};

use crate::capabilities::delegated::ServiceWrite;
use crate::cluster::lease::Fence;
use crate::cluster::{ApiError, Change, Gate, Kube, Write};
use crate::reconcile::sources::{Cache, Inlet, Settings, Shared};
use crate::reconcile::{DryRun, Metrics};
use crate::support::Backoff;

/// How many conflicts in a row a job may meet before they are logged.
const QUIET_CONFLICTS: u32 = 4;
const CONCURRENT_JOBS: usize = 8;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(15);

/// What jobs work with.
pub struct Env {
    pub kube: Kube,
    pub shared: Arc<Shared>,
    pub engine: Engine,
    pub queue: Arc<Queue>,
    pub inlet: Inlet,
    pub fence: Fence,
    pub metrics: Arc<Metrics>,
    /// How long both ends of a move are published before the old one goes.
    pub move_grace: Duration,
    /// Set for a dry run, which gets the writes instead of the cluster.
    pub dry_run: Option<Arc<DryRun>>,
    pub memory: Memory,
    /// Tells the drivers of a write that a cloud's own controller should act on.
    pub note_service_write: Box<dyn Fn(&ServiceWrite) + Send + Sync>,
}

impl Env {
    /// Makes a write, but only while this Berth holds the Lease.
    pub async fn send<T: DeserializeOwned>(&self, write: &Write) -> Result<T, ApiError> {
        self.fence.pass().await;
        let reply = self.kube.write(write).await;
        self.metrics.api_write(write.resource, reply.is_ok());
        reply
    }
}

/// What jobs remember between runs. Losing it only makes them wait again.
#[derive(Default)]
pub struct Memory {
    /// Why the API server last refused a claim's LoadBalancer Service.
    pub refusals: Mutex<HashMap<ObjectRef, crate::api::Problem>>,
    pub contests: contest::Contests,
    /// Whether the API server is known to store a Service's `ipMode`.
    pub keeps_ip_mode: AtomicBool,
    failures: Mutex<HashMap<Job, Failures>>,
    noticed: Mutex<HashMap<Job, String>>,
    situations: Mutex<HashMap<Job, (String, Instant)>>,
}

/// A job's failures in a row.
struct Failures {
    count: u32,
    backoff: Backoff,
}

pub async fn run(env: Arc<Env>) {
    let slots = Arc::new(Semaphore::new(CONCURRENT_JOBS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let (job, env) = (env.queue.next().await, env.clone());
        tokio::spawn(async move {
            let mut writer = Writer::new(&env, job.clone());
            let outcome = unless_it_panics(perform(&mut writer, &job)).await;
            drop(slot);
            let again = writer.settle().await;
            let retry = env.memory.retry_after(&job, outcome);
            env.queue.finish(job, retry.or(again));
        });
    }
}

/// A job that never finished would never run again, and would keep its place from others.
async fn unless_it_panics(job: impl Future<Output = Result<(), ApiError>>) -> Result<(), ApiError> {
    AssertUnwindSafe(job).catch_unwind().await.unwrap_or_else(|_| Err(ApiError::other("the job panicked")))
}

impl Memory {
    /// When to try a job again, if it failed.
    fn retry_after(&self, job: &Job, outcome: Result<(), ApiError>) -> Option<Duration> {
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

async fn perform(writer: &mut Writer<'_>, (task, object): &Job) -> Result<(), ApiError> {
    match writer.env.shared.settings.door_of(object.kind()) {
        _ if *task == Task::Gate => gate::write(writer, object).await,
        Some(door) => door.clone().write(writer, *task, object).await,
        None => Ok(()),
    }
}

/// Queues the jobs that a changed object calls for.
pub fn on_change(settings: &Settings, queue: &Queue, cache: &Cache, change: &Change) {
    for door in settings.doors() {
        door.on_change(queue, cache, change);
    }
    if change.matters {
        let following = queue.followed.lock().affected_by(change);
        following.iter().for_each(|claim| queue.add(Task::Claim, claim));
    }
    let pod = cache.cluster.pods.get(&change.object).and_then(|pod| pod.get());
    if pod.is_some_and(|pod| pod.gate != Gate::NotListed) {
        queue.add(Task::Gate, &change.object);
    }
}

/// Queues the jobs for newly recorded state.
pub fn on_commit(settings: &Settings, queue: &Queue, commit: &Commit) {
    let tell_door = |claim: &ObjectRef| match (settings.door_of(claim.kind()), &commit.state) {
        (Some(door), State::Pool(_)) => door.on_desired(queue, claim),
        (Some(door), State::Balancer(_)) => door.on_claim(queue, claim),
        (None, _) => {}
    };
    // A commit without entries follows a rebuild, and anything may have been missed.
    let mut concerns_all = commit.entries.is_empty();
    for entry in &commit.entries {
        let (claim, is_about_backends) = match &entry.event {
            Event::Pool(_, event) => (event.claim(), false),
            Event::Balancer(_, event) => {
                concerns_all |= event.claim().is_none() && !event.is_about_backends();
                (event.claim(), event.is_about_backends())
            }
            Event::System(_) => continue,
        };
        let Some(claim) = claim else { continue };
        if is_about_backends {
            queue.add(Task::Claim, claim);
        } else {
            tell_door(claim);
        }
        queue.wake(claim);
    }
    match &commit.state {
        State::Pool(pool) if concerns_all => pool.claims.keys().for_each(tell_door),
        State::Balancer(balancer) if concerns_all => balancer.reservations.keys().for_each(tell_door),
        _ => {}
    }
    for door in settings.doors() {
        door.on_commit(queue, commit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::SERVICES;

    #[tokio::test]
    async fn a_job_that_panics_is_tried_again() {
        let outcome = unless_it_panics(async { panic!("a bug in a job") }).await;
        let job = (Task::Claim, SERVICES.object("shop", "web"));
        assert_eq!(Memory::default().retry_after(&job, outcome), Some(FIRST_RETRY));
    }
}
