//! Writing results back to the cluster, behind the log and the driver calls.
//!
//! A job compares one object with the recorded state and writes only what differs, so repeating
//! one is harmless and a quiet restart writes nothing.

mod gate;
mod queue;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_actors::Commit;
use berth_actors::model::{Event, ObjectRef};
use berth_actors::runtime::Engine;
use parking_lot::Mutex;
use queue::Job;
pub use queue::{Queue, Task};
use tokio::sync::Semaphore;
pub use writer::{Notice, PENDING, Writer};

use crate::cluster::lease::Fence;
use crate::cluster::{ApiError, Change, Gate, Kube};
use crate::reconcile::sources::{Cache, Inlet, Settings, Shared};
use crate::reconcile::{DryRun, Metrics};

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
}

/// What jobs remember between runs. Losing it only makes them wait again.
#[derive(Default)]
pub struct Memory {
    /// Why the API server last refused a claim's LoadBalancer Service.
    pub refusals: Mutex<HashMap<ObjectRef, crate::api::Problem>>,
    failures: Mutex<HashMap<Job, u32>>,
    noticed: Mutex<HashMap<Job, String>>,
    situations: Mutex<HashMap<Job, (String, Instant)>>,
}

pub async fn run(env: Arc<Env>) {
    let slots = Arc::new(Semaphore::new(CONCURRENT_JOBS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let (job, env) = (env.queue.next().await, env.clone());
        tokio::spawn(async move {
            let mut writer = Writer::new(&env, job.clone());
            let outcome = perform(&mut writer, &job).await;
            drop(slot);
            let again = writer.settle().await;
            let mut failures = env.memory.failures.lock();
            let count = failures.remove(&job).unwrap_or(0);
            let retry = outcome.err().map(|error| {
                // A conflict only means that the cache was behind.
                if !error.is_conflict() || count > 3 {
                    tracing::warn!(object = %job.1, task = ?job.0, %error, "cannot write to the cluster; retrying");
                }
                failures.insert(job.clone(), count + 1);
                FIRST_RETRY.saturating_mul(1 << count.min(16)).min(MAX_RETRY)
            });
            env.queue.finish(job, retry.or(again));
        });
    }
}

async fn perform(writer: &mut Writer<'_>, (task, object): &Job) -> Result<(), ApiError> {
    match writer.env.shared.settings.door_of(object.kind()) {
        _ if *task == Task::Gate => gate::write(writer, object).await,
        Some(door) => door.write(writer, *task, object).await,
        None => Ok(()),
    }
}

/// Queues the jobs that a changed object calls for.
pub fn on_change(settings: &Settings, queue: &Queue, cache: &Cache, change: &Change) {
    settings.doors().for_each(|door| door.on_change(queue, cache, change));
    if cache.cluster.pods.get(&change.object).and_then(|pod| pod.get()).is_some_and(|pod| pod.gate != Gate::NotListed) {
        queue.add(Task::Gate, &change.object);
    }
}

/// Queues the jobs for newly recorded state.
pub fn on_commit(settings: &Settings, queue: &Queue, commit: &Commit) {
    settings.doors().for_each(|door| door.on_commit(queue, commit));
    commit.entries.iter().filter_map(|entry| claim_of(&entry.event)).for_each(|claim| queue.wake(claim));
}

fn claim_of(event: &Event) -> Option<&ObjectRef> {
    match event {
        Event::Pool(_, event) => event.claim(),
        Event::Balancer(_, event) => event.claim(),
        Event::System(_) => None,
    }
}
