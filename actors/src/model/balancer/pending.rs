//! The difference between what is wanted and what may exist. After a restart, this alone resumes
//! unfinished work.

use super::{Backends, Balancer, Listener, Op, Rank, Retire};
use crate::model::{ListenerKey, Millis, Stamp};

/// A driver can learn to enforce a setting without a word to Berth.
const RECHECK_REFUSAL: Millis = 15_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Work {
    pub op: Op,
    pub rank: Rank,
    /// It waits until the balancer's object in the cluster has this stamp, so that a lost log
    /// cannot forget what the driver made.
    pub needs: Stamp,
    /// `Some` for a recheck of something that is already confirmed.
    pub every: Option<Millis>,
}

impl Work {
    pub(crate) fn new(op: Op, every: Option<Millis>) -> Self {
        let rank = match op {
            _ if every.is_some() => Rank::Recheck,
            Op::Deregister(..) => Rank::Removal,
            Op::DeleteListener(_) | Op::DeleteBalancer => Rank::Deletion,
            Op::Register(..) => Rank::Registration,
            Op::Resolve(..) => Rank::Resolution,
            _ => Rank::Other,
        };
        Self { op, rank, needs: Stamp::default(), every }
    }
}

impl Balancer {
    /// What the driver has yet to do.
    pub fn pending(&self) -> Vec<Work> {
        let mut pending = self.pending_but_for_backends();
        pending.extend(Rank::ALL.into_iter().flat_map(|rank| self.pending_for_backends(rank)));
        pending
    }

    /// The work on the balancer itself and on its listeners.
    pub(crate) fn pending_but_for_backends(&self) -> Vec<Work> {
        let mut pending = Vec::new();
        if self.seq == 0 || self.gone {
            return pending;
        }
        if self.is_ready_for_deletion() {
            pending.push(self.after_copy(Op::DeleteBalancer, self.revised));
        } else if self.handle.is_some() {
            self.add_work_on_existing(&mut pending);
        } else if self.spec.retire.is_none() {
            pending.push(self.after_copy(Op::CreateBalancer, self.revised));
        }
        pending
    }

    /// The work of one rank on backends. There can be far more than a driver takes at once, so it is found one by one.
    pub(crate) fn pending_for_backends(&self, rank: Rank) -> impl Iterator<Item = Work> {
        let listeners = self.index.with_work_on_backends(rank).filter_map(|key| self.listeners.get_key_value(key));
        let of_listeners = listeners.flat_map(move |(key, listener)| {
            let backends = &listener.backends;
            let may_remove = rank == Rank::Removal && listener.grant.handle.is_some();
            let may_register = listener.is_usable() && !listener.has_stale_backends();
            let removals = may_remove.then(|| removals(Some(key), backends));
            let registrations = may_register.then(|| registrations(Some(key), backends, rank));
            removals.into_iter().flatten().chain(registrations.into_iter().flatten())
        });
        let own = self.backends(None).into_iter().flat_map(move |own| {
            let removals = (rank == Rank::Removal).then(|| removals(None, own));
            removals.into_iter().flatten().chain(registrations(None, own, rank))
        });
        let exists = self.handle.is_some() && !self.gone && !self.is_ready_for_deletion();
        exists.then(|| of_listeners.chain(own)).into_iter().flatten()
    }

    /// Whether a driver may be asked for its inventory.
    pub fn can_be_listed(&self) -> bool {
        // A recovery can find claims on a balancer that was about to be retired.
        let is_in_use = self.spec.retire.is_none() || !self.listeners.is_empty();
        self.spec.is_pooled() && self.handle.is_some() && !self.gone && is_in_use
    }

    /// Whether a decision waits for an inventory.
    fn needs_inventory(&self) -> bool {
        !self.has_inventory || self.unsettled_listeners().any(|(_, listener)| listener.awaits_inventory())
    }

    fn is_ready_for_deletion(&self) -> bool {
        let has_backends = self.handle.is_some() && self.backends(None).is_some_and(|own| !own.leaving.is_empty());
        self.spec.retire == Some(Retire::Delete) && self.listeners.is_empty() && !has_backends
    }

    /// A balancer that stands alone has no object of Berth's to wait for.
    fn after_copy(&self, op: Op, stamp: Stamp) -> Work {
        let needs = if self.spec.is_pooled() { stamp } else { Stamp::default() };
        Work { needs, ..Work::new(op, None) }
    }

    fn add_work_on_existing(&self, pending: &mut Vec<Work>) {
        if self.spec.retire.is_none() {
            if self.outdated.is_some() {
                pending.push(self.after_copy(Op::UpdateBalancer, self.revised));
            } else if self.spec.resync.is_some() {
                pending.push(Work::new(Op::UpdateBalancer, self.spec.resync));
            }
        }
        if self.can_be_listed() && self.needs_inventory() {
            pending.push(Work::new(Op::TakeInventory, None));
        }
        for (key, listener) in self.unsettled_listeners() {
            if let Some(op) = listener_op(key, listener) {
                let Work { needs, .. } = self.after_copy(op.clone(), listener.revised.max(self.revised));
                let every = listener.refusal.as_ref().map(|_| RECHECK_REFUSAL);
                pending.push(Work { needs, ..Work::new(op, every) });
            }
        }
    }
}

fn listener_op(key: &ListenerKey, listener: &Listener) -> Option<Op> {
    let is_created = listener.grant.handle.is_some();
    if !listener.is_live() {
        // Without a handle the listener may still exist, and the driver has to find out.
        let is_cleared = !is_created || listener.backends.leaving.is_empty();
        is_cleared.then(|| Op::DeleteListener(key.clone()))
    } else if !is_created {
        Some(Op::CreateListener(key.clone()))
    } else {
        let is_due = listener.grant.outdated || !listener.is_usable();
        (is_due && !listener.would_expose_old_backends()).then(|| Op::UpdateListener(key.clone()))
    }
}

fn removals(listener: Option<&ListenerKey>, backends: &Backends) -> impl Iterator<Item = Work> {
    backends.leaving.keys().map(move |key| Work::new(Op::Deregister(listener.cloned(), key.clone()), None))
}

fn registrations(listener: Option<&ListenerKey>, backends: &Backends, rank: Rank) -> impl Iterator<Item = Work> {
    backends.unfinished_of(rank).map(move |(key, backend)| {
        let op = if backend.address.is_none() { Op::Resolve } else { Op::Register };
        let every = backend.spec.resync.filter(|_| rank == Rank::Recheck);
        Work { rank, ..Work::new(op(listener.cloned(), key.clone()), every) }
    })
}
