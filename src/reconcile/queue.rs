//! Status jobs, coalesced by key, so the queue is bounded by the number of objects.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use berth_actors::model::ObjectRef;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::burst::Burst;
use super::dependencies::Dependencies;
use super::slots::{Rank, Slots};

/// What to bring up to date. API writes are scarce, so the order here is the order of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Task {
    /// A `Balancer` object or a finalizer, which driver calls wait for.
    Balancer,
    /// A pod's readiness gate, which a rollout waits for.
    Gate,
    Pool,
    /// The endpoints on a Service or Pod.
    Target,
    /// The status of the object that asks, or the `PortClaim` that stands for it.
    Claim,
    /// An object that only copies the log, or an Event about plain success.
    Record,
}

impl Rank for Task {
    fn is_behind(self) -> bool {
        self >= Self::Claim
    }
}

impl Task {
    /// Long enough for a burst of changes to become one write.
    fn delay(self) -> Duration {
        Duration::from_millis(match self {
            Self::Balancer | Self::Gate | Self::Target => 0,
            Self::Claim | Self::Record => 100,
            Self::Pool => 250,
        })
    }
}

pub type Job = (Task, ObjectRef);

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
    /// What each claim's status has read beyond what its desired state was made from.
    pub(super) followed: Mutex<Dependencies>,
}

#[derive(Default)]
struct State {
    /// Each job that is not running, with its time and its place in line.
    queued: HashMap<Job, (Instant, u64)>,
    later: BTreeMap<(Instant, u64), Job>,
    slots: Slots<Task>,
    /// With its next time, for a job that was asked for again while it ran.
    running: HashMap<Job, Option<Instant>>,
    arrivals: u64,
    /// Jobs to run when something happens to a claim.
    sleepers: HashMap<ObjectRef, BTreeSet<Job>>,
    burst: Burst,
    /// Jobs to run when the burst has ended.
    put_off: BTreeSet<Job>,
}

impl State {
    fn add(&mut self, job: Job, due: Instant) {
        if let Some(again) = self.running.get_mut(&job) {
            *again = Some(again.map_or(due, |other| other.min(due)));
            return;
        }
        if let Some(place) = self.queued.get(&job).copied() {
            let is_soon_enough = place.0 <= due || !self.later.contains_key(&place);
            if is_soon_enough {
                return;
            }
            self.later.remove(&place);
        }
        self.arrivals += 1;
        let place = (due, self.arrivals);
        self.queued.insert(job.clone(), place);
        self.later.insert(place, job);
    }

    /// Makes ready the jobs whose time has come.
    fn advance(&mut self, now: Instant) {
        if self.burst.end(now).is_none() {
            std::mem::take(&mut self.put_off).into_iter().for_each(|job| self.add(job, now));
        }
        while let Some(first) = self.later.first_entry().filter(|first| first.key().0 <= now) {
            self.slots.wait(first.remove());
        }
    }

    fn next_due(&self, now: Instant) -> Option<Instant> {
        let end_of_burst = if self.put_off.is_empty() { None } else { self.burst.end(now) };
        let next_job = self.later.first_key_value().map(|((due, _), _)| *due);
        [next_job, end_of_burst, self.slots.next_overdue(now)].into_iter().flatten().min()
    }

    fn start_next(&mut self, now: Instant) -> Option<Job> {
        let job = self.slots.start_next(now)?;
        self.queued.remove(&job);
        self.put_off.remove(&job);
        self.running.insert(job.clone(), None);
        Some(job)
    }
}

impl Queue {
    pub fn add(&self, task: Task, object: &ObjectRef) {
        self.add_after((task, object.clone()), task.delay());
    }

    /// For a job that will hardly find anything to write, and should not get in the way of a driver call.
    pub fn add_at_leisure(&self, task: Task, object: &ObjectRef) {
        self.add_after((task, object.clone()), task.delay().max(Task::Claim.delay()));
    }

    pub(super) fn add_after(&self, job: Job, delay: Duration) {
        let mut state = self.state.lock();
        let arrivals = state.arrivals;
        state.add(job, Instant::now() + delay);
        if state.arrivals > arrivals {
            self.changed.notify_one();
        }
    }

    pub(super) fn note_urgent_write(&self) {
        self.state.lock().burst.note(Instant::now());
    }

    pub(super) fn is_in_burst(&self) -> bool {
        self.state.lock().burst.end(Instant::now()).is_some()
    }

    /// Has a running job come again when the burst has ended.
    pub(super) fn put_off(&self, job: Job) {
        self.state.lock().put_off.insert(job);
    }

    pub(super) fn add_on_news_of(&self, job: Job, claim: &ObjectRef) {
        self.state.lock().sleepers.entry(claim.clone()).or_default().insert(job);
    }

    pub fn wake(&self, claim: &ObjectRef) {
        let sleepers = self.state.lock().sleepers.remove(claim);
        for (task, object) in sleepers.unwrap_or_default() {
            self.add(task, &object);
        }
    }

    /// The next job. It does not come again until it is [`Self::finish`]ed.
    pub(super) async fn next(&self) -> Job {
        loop {
            let due = {
                let mut state = self.state.lock();
                let now = Instant::now();
                state.advance(now);
                if let Some(job) = state.start_next(now) {
                    return job;
                }
                state.next_due(now)
            };
            tokio::select! {
                () = self.changed.notified() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    pub(super) fn stuck_behind(&self, job: &Job) -> Vec<Job> {
        self.state.lock().slots.stuck_behind(job, Instant::now())
    }

    /// For a running job that has nothing more to write.
    pub(super) fn release_slot(&self, job: &Job) {
        self.state.lock().slots.release(job);
        self.changed.notify_one();
    }

    pub(super) fn finish(&self, job: Job, again_after: Option<Duration>) {
        self.release_slot(&job);
        let asked = self.state.lock().running.remove(&job).flatten();
        let asked = asked.map(|due| due.saturating_duration_since(Instant::now()).max(job.0.delay()));
        if let Some(delay) = again_after.into_iter().chain(asked).min() {
            self.add_after(job, delay);
        }
    }

    /// The jobs that are running, put off, or due within a second.
    pub fn backlog(&self) -> usize {
        let state = self.state.lock();
        let soon = (Instant::now() + Duration::from_secs(1), 0);
        state.running.len() + state.slots.waiting() + state.put_off.len() + state.later.range(..soon).count()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::cluster::SERVICES;

    fn job(task: Task, name: &str) -> Job {
        (task, SERVICES.object("shop", name))
    }

    fn with(jobs: &[Job]) -> Queue {
        let queue = Queue::default();
        for job in jobs {
            queue.add_after(job.clone(), Duration::ZERO);
        }
        queue
    }

    fn take_all(queue: &Queue) -> Vec<Job> {
        std::iter::from_fn(|| queue.next().now_or_never()).collect()
    }

    #[tokio::test]
    async fn jobs_are_merged_and_served_by_what_waits_for_them() {
        let claim = job(Task::Claim, "a");
        let gate = job(Task::Gate, "b");
        let balancer = job(Task::Balancer, "c");
        let queue = with(&[claim.clone(), gate.clone(), claim.clone(), balancer.clone()]);
        assert_eq!(take_all(&queue), [balancer, gate, claim]);
    }

    #[tokio::test]
    async fn a_job_asked_for_while_it_runs_comes_again_after_it_has_finished() {
        let gate = job(Task::Gate, "a");
        let queue = with(std::slice::from_ref(&gate));
        assert_eq!(take_all(&queue).len(), 1);
        queue.add(gate.0, &gate.1);
        assert_eq!(take_all(&queue), []);
        queue.finish(gate.clone(), None);
        assert_eq!(take_all(&queue), [gate]);
    }

    #[tokio::test]
    async fn a_job_that_waits_at_leisure_comes_at_once_when_it_is_asked_for() {
        let queue = Queue::default();
        let target = job(Task::Target, "a");
        queue.add_at_leisure(target.0, &target.1);
        queue.add(target.0, &target.1);
        assert_eq!(take_all(&queue), std::slice::from_ref(&target));
        queue.finish(target, None);
        assert_eq!(queue.backlog(), 0);
    }

    #[tokio::test]
    async fn a_job_that_was_put_off_counts_as_backlog_and_comes_when_the_burst_has_ended() {
        let claim = job(Task::Claim, "a");
        let queue = with(std::slice::from_ref(&claim));
        assert_eq!(take_all(&queue).len(), 1);
        while !queue.is_in_burst() {
            queue.note_urgent_write();
        }
        queue.put_off(claim.clone());
        queue.finish(claim.clone(), None);
        assert_eq!(queue.backlog(), 1);
        assert_eq!((queue.next().await, queue.is_in_burst()), (claim, false));
    }

    #[tokio::test]
    async fn news_of_a_claim_cuts_a_wait_short() {
        let queue = Queue::default();
        let gate = job(Task::Gate, "a");
        let claim = SERVICES.object("shop", "web");
        queue.add_after(gate.clone(), Duration::from_secs(3600));
        queue.add_on_news_of(gate.clone(), &claim);
        assert_eq!((take_all(&queue), queue.backlog()), (vec![], 0));
        queue.wake(&claim);
        assert_eq!(take_all(&queue), [gate]);
    }
}
