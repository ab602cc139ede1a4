//! Which of a balancer's pending operations may start now. Nothing here needs to survive a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::backoff::backoff;
use crate::model::balancer::{Op, Outcome, Work};
use crate::model::{Balancer, ListenerKey, Millis, Seq, Stamp};
use crate::unfinished::Unfinished;
use crate::{Call, Pacing};

/// An operation that is waiting for its time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retry {
    pub at: Millis,
    /// 0 if it waits for a recheck or a batch, and has not failed.
    pub attempts: u32,
    failures: u32,
    /// The state that it waits on. A newer one starts afresh, since it may be the cure.
    cause: (Option<Seq>, Option<Millis>),
}

/// What only one call at a time may touch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Lock {
    Balancer,
    Listener(ListenerKey),
    Backend(ListenerKey, Arc<str>),
    Alone(Op),
}

pub(crate) struct Schedule {
    unfinished: Unfinished,
    in_flight: BTreeMap<Op, (Lock, Retry)>,
    waiting: BTreeMap<Op, Retry>,
    /// Listeners that are not created yet, since another of their claim's pools lacks the number.
    pub(crate) held_back: BTreeSet<ListenerKey>,
    pacing: Pacing,
    jitter: fastrand::Rng,
    /// Someone wants a listing that has not started yet.
    is_survey_wanted: bool,
    /// The listing in flight is one that someone wanted.
    is_wanted_survey_running: bool,
}

impl Schedule {
    pub(crate) fn new(seed: u64) -> Self {
        let (unfinished, in_flight, waiting, held_back, pacing) = Default::default();
        let jitter = fastrand::Rng::with_seed(seed);
        Self {
            unfinished,
            in_flight,
            waiting,
            held_back,
            pacing,
            jitter,
            is_survey_wanted: false,
            is_wanted_survey_running: false,
        }
    }

    pub(crate) fn survey_now(&mut self) {
        self.is_survey_wanted = true;
        if let Some(retry) = self.waiting.get_mut(&Op::Survey) {
            retry.at = Millis::MIN;
        }
    }

    /// A listing that someone wanted is repeated until one gives findings that can be used.
    pub(crate) fn survey_ended(&mut self, is_usable: bool) {
        let was_wanted = std::mem::take(&mut self.is_wanted_survey_running);
        self.is_survey_wanted |= was_wanted && !is_usable;
    }

    fn pending(&mut self, state: &Arc<Balancer>) -> Vec<(u8, Work)> {
        if !self.is_survey_wanted {
            return self.unfinished.work(state, self.pacing.survey_every);
        }
        // Any period makes the model name the listing, if the balancer can be listed at all.
        let mut pending = self.unfinished.work(state, Some(0));
        for (rank, survey) in pending.iter_mut().filter(|(_, work)| work.op == Op::Survey) {
            survey.every = None;
            *rank = survey.rank();
        }
        pending
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(crate) fn retries(&self) -> impl Iterator<Item = (&Op, &Retry)> {
        self.waiting.iter().filter(|(_, retry)| retry.attempts > 0)
    }

    pub(crate) fn next_due(&self, now: Millis) -> Option<Millis> {
        self.waiting.values().map(|retry| retry.at).filter(|at| *at > now).min()
    }

    pub(crate) fn start(&mut self, state: &Arc<Balancer>, published: Stamp, pacing: Pacing, now: Millis) -> Vec<Call> {
        self.pacing = pacing;
        if self.in_flight.len() >= pacing.concurrency {
            return Vec::new();
        }
        let mut pending = self.pending(state);
        pending.retain(|(_, work)| !matches!(&work.op, Op::CreateListener(key) if self.held_back.contains(key)));
        pending.sort_by_key(|(rank, _)| *rank);
        let mut locks: BTreeSet<_> = self.in_flight.values().map(|(lock, _)| lock.clone()).collect();
        let mut was_waiting = std::mem::take(&mut self.waiting);
        let mut calls = Vec::new();
        for (rank, work) in pending {
            // A quarter is kept for removals, so that hanging calls cannot hold them up.
            let limit = pacing.concurrency - if rank == 0 { 0 } else { pacing.concurrency / 4 };
            let has_room = self.in_flight.len() < limit;
            if self.in_flight.contains_key(&work.op) || !has_room && was_waiting.is_empty() {
                continue;
            }
            let cause = (state.cause_of(&work.op).max(Some(state.revised.seq)), work.every);
            let known = was_waiting.remove(&work.op).filter(|retry| retry.cause == cause);
            let retry = known.unwrap_or_else(|| Retry {
                at: self.first_due(state, &work, rank, now),
                attempts: 0,
                failures: 0,
                cause,
            });
            let is_due = has_room && retry.at <= now && work.needs <= published;
            match is_due.then(|| lock(state, &work.op)).filter(|lock| locks.insert(lock.clone())) {
                Some(lock) => {
                    if work.op == Op::Survey {
                        self.is_wanted_survey_running = std::mem::take(&mut self.is_survey_wanted);
                    }
                    calls.push(Call { op: work.op.clone(), balancer: state.clone(), attempt: retry.attempts + 1 });
                    self.in_flight.insert(work.op, (lock, retry));
                }
                None if retry.attempts > 0 || retry.at != Millis::MIN => drop(self.waiting.insert(work.op, retry)),
                None => {}
            }
        }
        calls
    }

    fn first_due(&mut self, state: &Balancer, work: &Work, rank: u8, now: Millis) -> Millis {
        let window = state.spec.batch_window;
        match (work.every, &work.op) {
            // Spread out, so that a restart does not list every balancer at once.
            (Some(every), Op::Survey) => now.saturating_add(self.jitter.i64(every / 2..=every.max(0))),
            (Some(every), _) => now.saturating_add(every),
            (None, Op::Register(..)) if window > 0 && rank > 0 => (now / window + 1) * window,
            _ => Millis::MIN,
        }
    }

    pub(crate) fn finish(&mut self, op: &Op, outcome: &Outcome, now: Millis) {
        let Some((_, retry)) = self.in_flight.remove(op) else { return };
        let (failures, hint) = match outcome {
            Outcome::Done(_) => return,
            Outcome::Running { retry_after, .. } => (0, retry_after),
            Outcome::Failed { retry_after, .. } => (retry.failures + 1, retry_after),
        };
        let Pacing { first_delay, max_delay, .. } = self.pacing;
        let delay = backoff(first_delay, max_delay, failures);
        let delay = delay.saturating_add(self.jitter.i64(0..=delay / 4)).max(hint.unwrap_or(0));
        let attempts = retry.attempts.saturating_add(1);
        self.waiting.insert(op.clone(), Retry { at: now.saturating_add(delay), attempts, failures, ..retry });
    }
}

fn lock(state: &Balancer, op: &Op) -> Lock {
    let address = || state.listeners.get(op.listener()?)?.holder(op.holder()?)?.address.clone();
    match (op, op.listener(), address()) {
        (Op::Survey | Op::Resolve(..), ..) => Lock::Alone(op.clone()),
        (_, Some(key), Some(address)) => Lock::Backend(key.clone(), address),
        (_, Some(key), None) => Lock::Listener(key.clone()),
        (_, None, _) => Lock::Balancer,
    }
}
