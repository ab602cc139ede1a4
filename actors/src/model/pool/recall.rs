//! What one review of a pool leaves for the next, so that it need not look at every claim again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::review::is_at_other_address;
use super::{Pool, PoolClaim, PoolEvent as E, Seat};
use crate::model::balancer::Standing;
use crate::model::budget::has_arrived;
use crate::model::{Balancer, Name, ObjectRef, Seq};

#[derive(Default)]
pub(crate) struct Recall {
    balancers: BTreeMap<Name, Notable>,
    /// Set by a review that left every claim where it was. Until the pool or a balancer changes, another
    /// would tell the waiting claims just what it told them before. It holds the claims that this is not true of.
    standstill: Option<BTreeSet<ObjectRef>>,
    /// The claims that may have a seat which its balancer has yet to grant. `None` before the first review.
    under_way: Option<BTreeSet<ObjectRef>>,
}

/// The claims on one balancer that every review has to look at.
struct Notable {
    as_of: Seq,
    /// They may yet have to move, or give up their place.
    open: Vec<ObjectRef>,
    /// They are on several pools.
    joint: Vec<ObjectRef>,
}

impl Recall {
    /// Takes note of `event`, which is about to be applied to `pool`.
    pub(crate) fn note(&mut self, event: &E, pool: &Pool) {
        let is_seatless = |claim: &&ObjectRef| pool.claims.get(*claim).is_none_or(|it| it.seats().next().is_none());
        let frees_nothing =
            matches!(event, E::Asked { .. } | E::Withdrawn { .. } | E::CapacitySeen { .. } | E::Waiting { .. });
        match (&mut self.standstill, event.claim().filter(is_seatless)) {
            (Some(open), Some(claim)) if frees_nothing => drop(open.insert(claim.clone())),
            _ => self.standstill = None,
        }
    }

    /// Looks again at the balancers that have changed.
    pub(super) fn follow(&mut self, balancers: &BTreeMap<Name, Arc<Balancer>>) {
        let mut known = std::mem::take(&mut self.balancers);
        for (name, balancer) in balancers {
            let notable = known.remove(name).filter(|notable| notable.as_of == balancer.seq).unwrap_or_else(|| {
                self.standstill = None;
                Notable::on(balancer)
            });
            self.balancers.insert(name.clone(), notable);
        }
        self.standstill.take_if(|_| !known.is_empty());
    }

    pub(super) fn open_claims(&self) -> impl Iterator<Item = &ObjectRef> {
        self.balancers.values().flat_map(|notable| &notable.open)
    }

    pub(super) fn joint_claims(&self) -> impl Iterator<Item = &ObjectRef> {
        self.balancers.values().flat_map(|notable| &notable.joint)
    }

    /// The claims whose seats may be ahead of their balancers, now or once `queue` has been placed.
    pub(super) fn under_way(
        &mut self,
        pool: &Pool,
        balancers: &BTreeMap<Name, Arc<Balancer>>,
        queue: &[ObjectRef],
    ) -> &BTreeSet<ObjectRef> {
        let is_ahead = |seat: &Seat| !has_arrived(balancers.get(&seat.balancer).map(Arc::as_ref), &seat.request);
        let claims = self.under_way.get_or_insert_with(|| pool.claims.keys().cloned().collect());
        claims.retain(|claim| pool.claims.get(claim).is_some_and(|known| known.seats().any(is_ahead)));
        claims.extend(queue.iter().cloned());
        claims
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
    known.waiting.is_some()
        && known.seats().next().is_none()
        && !known.asked.is_joint()
        && known.asked.address().is_none()
}

impl Notable {
    fn on(balancer: &Balancer) -> Self {
        let (mut open, mut joint) = (Vec::new(), Vec::new());
        for (claim, tenancy) in &balancer.tenancies {
            let is_granted = tenancy.standing == Standing::Granted;
            if balancer.orders.drain || !is_granted || is_at_other_address(balancer, &tenancy.request) {
                open.push(claim.clone());
            }
            if tenancy.request.is_joint() {
                joint.push(claim.clone());
            }
        }
        let grants = balancer.listeners.values().map(|held| &held.grant);
        let unopened = grants.filter(|grant| grant.serving.is_none() && grant.ask.is_joint());
        open.extend(unopened.map(|grant| grant.owner.claim.clone()));
        Self { as_of: balancer.seq, open, joint }
    }
}
