//! What one review of a pool leaves for the next, so that it need not look at every claim again.

use std::collections::{BTreeMap, BTreeSet};

use super::context::Balancers;
use crate::model::pool::{PoolClaim, Reservation};
use crate::model::{Name, ObjectRef, Pool, PoolEvent as E, Seq};

#[derive(Default)]
pub(crate) struct Memory {
    /// The last record of each balancer, as the last review saw it.
    seen: BTreeMap<Name, Seq>,
    /// Set by a review that left every claim where it was. Until the pool or a balancer changes, another
    /// would tell the waiting claims just what it told them before. It holds the claims that this is not true of.
    standstill: Option<BTreeSet<ObjectRef>>,
    /// The claims that may have a reservation which its balancer has yet to grant. `None` before the first review.
    under_way: Option<BTreeSet<ObjectRef>>,
}

impl Memory {
    /// Takes note of `event`, which is about to be applied to `pool`.
    pub(crate) fn note(&mut self, event: &E, pool: &Pool) {
        let is_unplaced = |claim: &ObjectRef| pool.claims.get(claim).is_none_or(|it| it.reservation.is_none());
        let frees_nothing = matches!(event, E::Asked { .. } | E::Withdrawn { .. });
        if let Some(open) = &mut self.standstill
            && let Some(claim) = event.claim()
            && frees_nothing
            && is_unplaced(claim)
        {
            open.insert(claim.clone());
        } else {
            self.standstill = None;
        }
    }

    /// A standstill ends when any balancer has changed.
    pub(super) fn follow(&mut self, balancers: &Balancers) {
        let now = || balancers.iter().map(|(name, balancer)| (name, &balancer.seq));
        if !self.seen.iter().eq(now()) {
            self.seen = now().map(|(name, seq)| (name.clone(), *seq)).collect();
            self.standstill = None;
        }
    }

    /// The claims whose reservations may be ahead of their balancers, now or once `queue` has been placed.
    pub(super) fn under_way(
        &mut self,
        pool: &Pool,
        balancers: &Balancers,
        queue: &[ObjectRef],
    ) -> &BTreeSet<ObjectRef> {
        let is_ahead =
            |it: &Reservation| balancers.get(&it.balancer).is_none_or(|balancer| !it.is_granted_on(balancer));
        let claims = self.under_way.get_or_insert_with(|| pool.claims.keys().cloned().collect());
        claims.retain(|claim| pool.claims.get(claim).is_some_and(|known| known.reservations().any(is_ahead)));
        claims.extend(queue.iter().cloned());
        claims
    }

    pub(super) fn is_at_standstill(&self) -> bool {
        self.standstill.is_some()
    }

    /// The only unsettled claims that can have news, if the pool is at a standstill. That ends it.
    pub(super) fn end_standstill(&mut self) -> Option<BTreeSet<ObjectRef>> {
        self.standstill.take()
    }

    /// `reviewed` were all left where they were.
    pub(super) fn begin_standstill(&mut self, pool: &Pool, reviewed: Vec<ObjectRef>) {
        let is_open = |claim: &ObjectRef| pool.claims.get(claim).is_some_and(|known| !only_waits_for_room(known));
        self.standstill = Some(reviewed.into_iter().filter(is_open).collect());
    }
}

/// An address or a further pool makes a claim depend on more than this pool's balancers.
fn only_waits_for_room(known: &PoolClaim) -> bool {
    let placement = &known.request.placement;
    known.waiting.is_some() && known.reservation.is_none() && !placement.is_joint() && placement.address.is_none()
}
