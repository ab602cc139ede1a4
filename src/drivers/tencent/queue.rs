//! An instance takes one write at a time, so its changes wait here and go out in rounds.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::ListenerKey;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::job::{Applied, Job};
use super::listeners::{NewListener, OldListener};
use super::targets::OldTarget;
use super::{Backend, Clb, NewTarget, Owner, Place, Settings};
use crate::drivers::cloud_common::{Error, Result};
use crate::support::Pace;

/// A round starts once no change has come for this long, or after `MAX_LINGERS` such waits.
const LINGER: Duration = Duration::from_millis(25);
const MAX_LINGERS: usize = 20;
/// After a burst of rounds with targets, they are spaced out: a long rollout takes few large writes.
const CHURN_INTERVAL: Duration = Duration::from_secs(3);
const CHURN_BURST: u32 = 5;
/// Changes that take a write each, per round. More would keep the next removals waiting.
const MAX_SINGLES: usize = 4;
const MAX_WAITING: usize = 20_000;

pub enum Change {
    RemoveTarget(Backend),
    RemoveListener,
    AddTarget(NewTarget),
    AddListener(Settings),
    Configure(Settings),
}

/// A later change to a subject replaces a waiting one, so that reordering cannot undo the later.
type Subject = (Owner, ListenerKey, Option<Backend>);

/// Those of one account's instances.
pub struct Queues {
    clb: Arc<Clb>,
    by_instance: Mutex<HashMap<String, Queue>>,
}

struct Queue {
    waiting: BTreeMap<Subject, Job<Change>>,
    is_served: bool,
    churn: Pace,
}

/// The changes of one round, in the order that they are made.
#[derive(Default)]
struct Round {
    old_targets: Vec<Job<OldTarget>>,
    old_listeners: Vec<Job<OldListener>>,
    old_rules: Vec<Job<()>>,
    new_targets: Vec<Job<NewTarget>>,
    new_listeners: Vec<Job<NewListener>>,
    new_rules: Vec<Job<Settings>>,
    updates: Vec<Job<Settings>>,
}

impl Queue {
    fn take_round(&mut self) -> Round {
        let is_single = |job: &Job<Change>| match job.change {
            Change::RemoveListener | Change::AddListener(_) => job.place.key.route.is_some(),
            Change::Configure(_) => true,
            Change::RemoveTarget(_) | Change::AddTarget(_) => false,
        };
        let mut jobs: Vec<_> = std::mem::take(&mut self.waiting).into_iter().collect();
        // In no fixed order, so that changes which keep failing cannot keep others waiting.
        fastrand::shuffle(&mut jobs);
        jobs.sort_by_key(|(_, job)| !matches!(job.change, Change::RemoveListener));
        let mut round = Round::default();
        let mut singles = 0;
        for (subject, job) in jobs {
            singles += usize::from(is_single(&job));
            if is_single(&job) && singles > MAX_SINGLES {
                self.waiting.insert(subject, job);
                continue;
            }
            let is_rule = job.place.key.route.is_some();
            let Job { place, change, reply } = job;
            match change {
                Change::RemoveTarget(old) => round.old_targets.push(Job { place, change: OldTarget(old), reply }),
                Change::RemoveListener if is_rule => round.old_rules.push(Job { place, change: (), reply }),
                Change::RemoveListener => round.old_listeners.push(Job { place, change: OldListener, reply }),
                Change::AddTarget(change) => round.new_targets.push(Job { place, change, reply }),
                Change::AddListener(change) if is_rule => round.new_rules.push(Job { place, change, reply }),
                Change::AddListener(new) => round.new_listeners.push(Job { place, change: NewListener(new), reply }),
                Change::Configure(change) => round.updates.push(Job { place, change, reply }),
            }
        }
        round
    }
}

impl Queues {
    pub fn new(clb: Arc<Clb>) -> Self {
        Self { clb, by_instance: Mutex::default() }
    }

    /// The change goes ahead even if this future is dropped.
    pub async fn submit(self: &Arc<Self>, instance: &str, place: Place, change: Change) -> Result<Applied> {
        let is_removal = matches!(change, Change::RemoveTarget(_) | Change::RemoveListener);
        let (reply, applied) = oneshot::channel();
        self.enqueue(instance, Job { place, change, reply })?;
        match applied.await.unwrap_or_else(|_| Err(Error::Running("a later change took its place".into()))) {
            Err(error) if is_removal && error.is("InvalidParameter.LBIdNotFound") => Ok(Applied::default()),
            result => result,
        }
    }

    /// Starts a task for the instance's queue, unless it has one.
    fn enqueue(self: &Arc<Self>, instance: &str, job: Job<Change>) -> Result<()> {
        let backend = match &job.change {
            Change::RemoveTarget(backend) | Change::AddTarget(NewTarget { backend, .. }) => Some(backend.clone()),
            _ => None,
        };
        let mut queues = self.by_instance.lock();
        queues.retain(|_, queue| queue.is_served || !queue.churn.is_rested());
        let queue = queues.entry(instance.into()).or_insert_with(|| Queue {
            waiting: BTreeMap::new(),
            is_served: false,
            churn: Pace::new(CHURN_INTERVAL, CHURN_BURST),
        });
        if queue.waiting.len() >= MAX_WAITING {
            return Err(Error::Running(format!("too many changes are waiting for {instance}")));
        }
        queue.waiting.insert((job.place.owner.clone(), job.place.key.clone(), backend), job);
        if !queue.is_served {
            queue.is_served = true;
            tokio::spawn(self.clone().serve(instance.into()));
        }
        Ok(())
    }

    fn with_queue<T: Default>(&self, instance: &str, act: impl FnOnce(&mut Queue) -> T) -> T {
        self.by_instance.lock().get_mut(instance).map(act).unwrap_or_default()
    }

    async fn serve(self: Arc<Self>, instance: String) {
        loop {
            self.gather(&instance).await;
            let round = self.with_queue(&instance, Queue::take_round);
            // In a task of its own, so that a panic ends one round and not the queue.
            let _ = tokio::spawn(self.clone().apply(instance.clone(), round)).await;
            let has_more = self.with_queue(&instance, |queue| {
                queue.is_served = !queue.waiting.is_empty();
                queue.is_served
            });
            if !has_more {
                return;
            }
        }
    }

    async fn gather(&self, instance: &str) {
        let has_targets = |queue: &Queue| queue.waiting.keys().any(|(.., backend)| backend.is_some());
        let pause = self.with_queue(instance, |queue| has_targets(queue).then(|| queue.churn.take_turn()));
        sleep(pause.unwrap_or_default()).await;
        for _ in 0..MAX_LINGERS {
            let before = self.with_queue(instance, |queue| queue.waiting.len());
            sleep(LINGER).await;
            if self.with_queue(instance, |queue| queue.waiting.len()) == before {
                return;
            }
        }
    }

    async fn apply(self: Arc<Self>, instance: String, round: Round) {
        self.clb.run_batch(&instance, round.old_targets).await;
        self.clb.run_batch(&instance, round.old_listeners).await;
        for job in round.old_rules {
            let result = self.clb.remove_rule(&instance, &job.place).await;
            job.finish(result);
        }
        self.clb.run_batch(&instance, round.new_targets).await;
        self.clb.run_batch(&instance, round.new_listeners).await;
        for job in round.new_rules {
            let result = self.clb.add_rule(&instance, &job.place, &job.change).await;
            job.finish(result);
        }
        for job in round.updates {
            let result = self.clb.configure(&instance, &job.place, &job.change).await;
            job.finish(result);
        }
    }
}
