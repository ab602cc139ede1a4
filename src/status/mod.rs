//! Writing results back to the cluster, behind the log and the driver calls.
//!
//! A job compares one object with the recorded state and writes only what differs, so repeating
//! one is harmless and a quiet restart writes nothing.

mod balancer;
mod claim;
mod gate;
mod pool;
mod queue;
mod report;
mod target;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_actors::model::{Event, ObjectRef};
use berth_actors::runtime::{Engine, View};
use berth_actors::{Commit, State};
use parking_lot::Mutex;
pub use pool::usage;
use queue::Job;
pub use queue::{Queue, Task};
use tokio::sync::Semaphore;
pub use writer::{Notice, Writer};

use crate::api;
use crate::cluster::{ApiError, BALANCERS, Change, Gate, Kube, PODS, POOLS, PORT_CLAIMS, SERVICES};
use crate::controller::{Fence, Metrics, Rehearsal};
use crate::sources::{self, Cache, Shared};

const CONCURRENT_JOBS: usize = 8;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(15);

/// What jobs work with.
pub struct Env {
    pub kube: Kube,
    pub shared: Arc<Shared>,
    pub engine: Engine,
    pub queue: Arc<Queue>,
    pub fence: Fence,
    pub metrics: Arc<Metrics>,
    /// How long both ends of a move are published before the old one goes.
    pub move_grace: Duration,
    /// Set for a dry run, which gets the writes instead of the cluster.
    pub rehearsal: Option<Arc<Rehearsal>>,
    pub memory: Memory,
}

/// What jobs remember between runs. Losing it only makes them wait again.
#[derive(Default)]
pub struct Memory {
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
    match task {
        Task::Balancer => balancer::write(writer, object).await,
        Task::Gate => gate::write(writer, object).await,
        Task::Pool => pool::write(writer, object).await,
        Task::Target => target::write(writer, object).await,
        Task::Claim => claim::write(writer, object).await,
    }
}

/// Says on each pool that its state was rebuilt from the cluster.
pub async fn announce_recovery(env: Arc<Env>, why: String) {
    let pools: Vec<_> = env.shared.cache.read().cluster.pools.iter().map(|pool| pool.meta.clone()).collect();
    let message = format!("Berth took its grants from the Balancer objects, because {why}");
    for pool in pools {
        let mut writer = Writer::new(&env, (Task::Pool, pool.object.clone()));
        writer.event(&POOLS, &pool, Notice::warning("Recovered", &message)).await;
    }
}

fn add_claim(queue: &Queue, claim: &ObjectRef) {
    if [SERVICES.id, PODS.id].contains(&claim.kind()) {
        queue.add(Task::Target, claim);
    }
    queue.add(Task::Claim, claim);
}

/// Queues the jobs that a changed object calls for.
pub fn on_change(queue: &Queue, cache: &Cache, change: &Change) {
    let (object, cluster) = (&change.object, &cache.cluster);
    let metas = || change.old.iter().chain(&change.new);
    match object.kind() {
        kind if kind == BALANCERS.id => queue.add(Task::Balancer, object),
        kind if kind == POOLS.id => queue.add(Task::Pool, object),
        kind if kind == PORT_CLAIMS.id => {
            let by_object = cluster.claims.get(object).and_then(|claim| sources::claim::generated_for(claim));
            let by_owner = metas().filter_map(|meta| {
                Some(ObjectRef::new(meta.label(api::GENERATED_LABEL)?, meta.namespace(), &meta.owner.as_ref()?.name))
            });
            let targets = by_object.into_iter().chain(sources::claim::generated_for_name(object)).chain(by_owner);
            targets.chain([object.clone()]).for_each(|claim| queue.add(Task::Claim, &claim));
        }
        _ => {
            if cache.claims.contains_key(object)
                || metas().any(|meta| meta.annotation(api::ENDPOINTS_ANNOTATION).is_some())
            {
                add_claim(queue, object);
            }
            if cluster.pods.get(object).and_then(|pod| pod.get()).is_some_and(|pod| pod.gate != Gate::NotListed) {
                queue.add(Task::Gate, object);
            }
        }
    }
}

/// Queues the jobs for a subject whose source has run.
pub fn on_wish(queue: &Queue, subject: &ObjectRef) {
    add_claim(queue, subject);
    queue.wake(subject);
}

/// Queues the jobs for newly recorded state.
pub fn on_commit(queue: &Queue, commit: &Commit) {
    // Without entries, it follows a rebuild, and anything may have been missed.
    let (mut is_structural, mut concerns_all) = (commit.entries.is_empty(), commit.entries.is_empty());
    for entry in &commit.entries {
        claim_of(&entry.event).into_iter().for_each(|claim| queue.wake(claim));
        match &entry.event {
            Event::Pool(_, event) => event.claim().into_iter().for_each(|claim| add_claim(queue, claim)),
            Event::Balancer(_, event) if event.is_about_backends() => {
                event.claim().into_iter().for_each(|claim| queue.add(Task::Claim, claim));
            }
            Event::Balancer(_, event) => {
                is_structural = true;
                concerns_all |= event.claim().is_none();
                event.claim().into_iter().for_each(|claim| add_claim(queue, claim));
            }
            Event::System(_) => {}
        }
    }
    match &commit.state {
        State::Pool(pool) => {
            queue.add(Task::Pool, &POOLS.object("", &pool.name));
            pool.claims.keys().filter(|_| concerns_all).for_each(|claim| add_claim(queue, claim));
        }
        State::Balancer(balancer) => {
            if let Some(pool) = balancer.spec.pool.as_ref().filter(|_| is_structural) {
                queue.add(Task::Balancer, &BALANCERS.object("", &balancer.name));
                queue.add(Task::Pool, &POOLS.object("", pool));
            }
            balancer.tenancies.keys().filter(|_| concerns_all).for_each(|claim| add_claim(queue, claim));
        }
    }
}

/// Queues a job for each recorded balancer, whose object may be missing or behind.
pub fn on_start(queue: &Queue, view: &View) {
    for balancer in view.balancers().iter().filter(|balancer| balancer.spec.pool.is_some()) {
        queue.add(Task::Balancer, &BALANCERS.object("", &balancer.name));
    }
}

fn claim_of(event: &Event) -> Option<&ObjectRef> {
    match event {
        Event::Pool(_, event) => event.claim(),
        Event::Balancer(_, event) => event.claim(),
        Event::System(_) => None,
    }
}
