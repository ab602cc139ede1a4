//! Which of a balancer's pending operations may start now. Nothing here needs to survive a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::backoff::backoff;
use crate::model::balancer::{Op, Outcome, Rank, Work};
use crate::model::{Balancer, ListenerKey, Millis, Seq, Stamp};
use crate::{Call, Pacing};

const AT_ONCE: Millis = Millis::MIN;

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
    Address(Option<ListenerKey>, Arc<str>),
    Alone(Op),
}

pub(super) struct Schedule {
    in_flight: BTreeMap<Op, (Lock, Retry)>,
    waiting: BTreeMap<Op, Retry>,
    pacing: Pacing,
    jitter: fastrand::Rng,
}

impl Schedule {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            in_flight: BTreeMap::new(),
            waiting: BTreeMap::new(),
            pacing: Pacing::default(),
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    /// Ends the wait of an operation.
    pub(super) fn hurry(&mut self, op: &Op) {
        if let Some(retry) = self.waiting.get_mut(op) {
            retry.at = AT_ONCE;
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(super) fn in_flight(&self) -> impl Iterator<Item = &Op> {
        self.in_flight.keys()
    }

    pub(super) fn retries(&self) -> impl Iterator<Item = (&Op, &Retry)> {
        self.waiting.iter().filter(|(_, retry)| retry.attempts > 0)
    }

    pub(super) fn next_due(&self, now: Millis) -> Option<Millis> {
        self.waiting.values().map(|retry| retry.at).filter(|at| *at > now).min()
    }

    /// Takes in the driver's pacing, and says whether any call could start under it.
    pub(super) fn has_room(&mut self, pacing: Pacing) -> bool {
        self.pacing = pacing;
        self.in_flight.len() < pacing.concurrency
    }

    /// Starts what it can of `others` and of the work on the balancer's backends. `published` is the stamp that the
    /// balancer's object in the cluster has.
    pub(super) fn start(&mut self, state: &Arc<Balancer>, others: &[Work], published: Stamp, now: Millis) -> Vec<Call> {
        let of_rank =
            |rank| others.iter().filter(move |work| work.rank == rank).cloned().chain(state.pending_for_backends(rank));
        let mut locks: BTreeSet<_> = self.in_flight.values().map(|(lock, _)| lock.clone()).collect();
        let mut was_waiting = std::mem::take(&mut self.waiting);
        let mut calls = Vec::new();
        for work in Rank::ALL.into_iter().flat_map(of_rank) {
            if self.in_flight.len() >= self.limit(work.rank) {
                // The rest is looked at when a call has ended. Until then, what waited goes on waiting.
                was_waiting.retain(|op, _| state.cause_of(op).is_some());
                self.waiting.append(&mut was_waiting);
                break;
            }
            if self.in_flight.contains_key(&work.op) {
                continue;
            }
            let cause = (state.cause_of(&work.op).max(Some(state.revised.seq)), work.every);
            let retry = match was_waiting.remove(&work.op) {
                Some(retry) if retry.cause == cause => retry,
                _ => Retry { at: self.first_due(state, &work, now), attempts: 0, failures: 0, cause },
            };
            let lock = lock(state, &work.op);
            if retry.at <= now && work.needs <= published && !locks.contains(&lock) {
                locks.insert(lock.clone());
                calls.push(Call {
                    op: work.op.clone(),
                    balancer: state.as_told_for(&work.op),
                    attempt: retry.attempts + 1,
                });
                self.in_flight.insert(work.op, (lock, retry));
            } else if retry.attempts > 0 || retry.at != AT_ONCE {
                self.waiting.insert(work.op, retry);
            }
        }
        calls
    }

    /// A quarter is kept for removals, so that hanging calls cannot hold them up.
    fn limit(&self, rank: Rank) -> usize {
        let all = self.pacing.concurrency;
        if rank == Rank::Removal { all } else { all - all / 4 }
    }

    fn first_due(&mut self, state: &Balancer, work: &Work, now: Millis) -> Millis {
        let window = state.spec.batch_window;
        match (work.every, &work.op) {
            // Spread out, so that a restart does not list every balancer at once.
            (Some(every), Op::TakeInventory) => now.saturating_add(self.jitter.i64(every / 2..=every.max(0))),
            (Some(every), _) => now.saturating_add(every),
            (None, Op::Register(..)) if window > 0 && work.rank != Rank::Removal => (now / window + 1) * window,
            _ => AT_ONCE,
        }
    }

    pub(super) fn forget(&mut self, op: &Op) {
        self.in_flight.remove(op);
    }

    pub(super) fn finish(&mut self, op: &Op, outcome: &Outcome, now: Millis) {
        let Some((_, retry)) = self.in_flight.remove(op) else { return };
        let (failures, hint) = match outcome {
            Outcome::Done(_) | Outcome::Refused(_) => return,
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
    if matches!(op, Op::TakeInventory | Op::Resolve(..)) {
        Lock::Alone(op.clone())
    } else if let Some(address) = state.backend(op).and_then(|backend| backend.address.clone()) {
        Lock::Address(op.listener().cloned(), address)
    } else {
        op.listener().cloned().map_or(Lock::Balancer, Lock::Listener)
    }
}
