//! A change on its way from a hook to the engine, and the answer on its way back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::sync::{mpsc, oneshot, watch};

use super::metrics::Metrics;
use super::place::Socket;
use super::state::{Change, State};
use crate::hooks::server::Map;

/// Under a webhook call's default deadline, and over the five seconds that a lost query costs.
const PATIENCE: Duration = Duration::from_secs(8);
/// By then nginx has stopped asking, as it does when the clock is set back.
const STALL: Duration = Duration::from_secs(45);
/// nginx takes in a listener's backends once a second at most. Berth makes only so many calls at a
/// time for a balancer, so if all of them waited, one large rollout would hold up every other port.
const MAX_WAITING_PER_UPSTREAM: usize = 4;

#[derive(Clone)]
pub struct EngineHandle {
    pub jobs: mpsc::Sender<Job>,
    pub state: watch::Receiver<Arc<State>>,
    /// The sockets that nginx and the relay hold, or are being told to.
    pub sockets: watch::Receiver<BTreeSet<Socket>>,
    pub metrics: Metrics,
}

pub struct Job {
    pub change: Change,
    pub dry_run: bool,
    reply: oneshot::Sender<Result<Map>>,
}

/// Jobs that are saved, and wait for nginx to take in their listener's backends.
#[derive(Default)]
pub struct Waiting {
    waiters: Vec<Waiter>,
    /// The first whose job has timed out, and that is still not served.
    overdue: Option<Awaited>,
}

struct Waiter {
    job: Job,
    lb_info: Map,
    awaited: Awaited,
}

struct Awaited {
    upstream: String,
    revision: u64,
    since: Instant,
}

impl EngineHandle {
    /// Returns once the change is served and saved, with the `lbInfo` of what it created.
    pub async fn submit(&self, change: Change, dry_run: bool) -> Result<Map> {
        const STOPPING: &str = "the driver is stopping";
        let (reply, outcome) = oneshot::channel();
        self.jobs.send(Job { change, dry_run, reply }).await.ok().context(STOPPING)?;
        outcome.await.context(STOPPING)?
    }

    pub fn state(&self) -> Arc<State> {
        self.state.borrow().clone()
    }
}

impl Job {
    pub fn answer(self, outcome: Result<Map>) {
        // A caller that has hung up will ask again.
        let _ = self.reply.send(outcome);
    }
}

impl Waiting {
    /// One job too many for an upstream is answered at once, and served within the second.
    pub fn add(&mut self, job: Job, lb_info: Map, upstream: String, revision: u64) {
        let ahead = self.waiters.iter().filter(|waiter| waiter.awaited.upstream == upstream).count();
        if ahead >= MAX_WAITING_PER_UPSTREAM {
            return job.answer(Ok(lb_info));
        }
        self.waiters.push(Waiter { job, lb_info, awaited: Awaited { upstream, revision, since: Instant::now() } });
    }

    /// Answers the jobs that are served, and those that have waited too long.
    pub fn answer(&mut self, serves: impl Fn(&str, u64) -> bool) {
        let is_served = |awaited: &Awaited| serves(&awaited.upstream, awaited.revision);
        for served in self.waiters.extract_if(.., |waiter| is_served(&waiter.awaited)) {
            served.job.answer(Ok(served.lb_info));
        }
        self.overdue.take_if(|awaited| is_served(awaited));
        for late in self.waiters.extract_if(.., |waiter| waiter.awaited.since.elapsed() > PATIENCE) {
            late.job.answer(Err(anyhow!("the change is saved, but nginx has yet to ask for the listener's backends")));
            self.overdue.get_or_insert(late.awaited);
        }
    }

    /// Whether only a reload will get a saved change served. It says so once.
    pub fn take_stall(&mut self) -> bool {
        self.overdue.take_if(|awaited| awaited.since.elapsed() > STALL).is_some()
    }
}
