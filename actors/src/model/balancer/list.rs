//! A balancer that has one list of source ranges for all its ports. Claims share it only if their own are equal.

use std::sync::Arc;

use super::{Balancer, BalancerEvent as E, Reservation};
use crate::model::{ObjectRef, Request, SourceRanges, Step};

impl Balancer {
    /// The ranges that hold for all its ports together.
    pub fn shared_ranges(&self) -> SourceRanges {
        let of_pool = &self.spec.every_port.source_ranges;
        if self.has_list() { self.list.within(of_pool) } else { of_pool.clone() }
    }

    fn has_list(&self) -> bool {
        self.spec.every_port.has_one_list && !self.list.admit_everyone()
    }

    /// A tenant's list must not replace what someone else has set, or bind their ports.
    pub fn is_all_berths(&self) -> bool {
        self.record_id().is_some() && self.foreign.is_empty()
    }

    /// The reservations that have a port here.
    fn holders(&self) -> impl Iterator<Item = &Reservation> {
        let has_port = |claim: &ObjectRef| self.listeners_of(claim).next().is_some();
        self.reservations.iter().filter(move |(claim, _)| has_port(claim)).map(|(_, reservation)| &**reservation)
    }

    /// The claims besides `claim` that keep it from those without a list, or are about to.
    pub(in crate::model) fn holders_of_list(&self, claim: &ObjectRef) -> Vec<&ObjectRef> {
        let others: Vec<_> = self.holders().map(|it| &it.request).filter(|it| it.owner.claim != *claim).collect();
        let is_taken = self.has_list() || others.iter().all(|it| it.placement.list().is_some());
        others.into_iter().filter(|_| is_taken).map(|request| &request.owner.claim).collect()
    }

    /// Whether no claim but this one has a port here.
    pub(in crate::model) fn is_vacant_for(&self, claim: &ObjectRef) -> bool {
        self.holders().all(|holder| holder.request.owner.claim == *claim)
    }

    /// Whether its list is the request's, or can become that.
    fn can_have_list_of(&self, request: &Request) -> bool {
        let wanted = request.placement.own_ranges.clone().unwrap_or_default();
        let mut others = self.holders().filter(|holder| holder.request.owner.claim != request.owner.claim);
        !self.spec.every_port.has_one_list
            || self.list.admit_the_same(&wanted)
            || self.is_all_berths() && others.all(|other| self.list_of(other).admit_the_same(&wanted))
    }

    /// Whether the claim needs another balancer for its list. One that is here leaves only for its owner's edit.
    pub(in crate::model) fn has_other_list_than(&self, request: &Request) -> bool {
        let is_new_or_edited = match self.listeners_of(&request.owner.claim).next() {
            Some((_, listener)) => {
                let lists = listener.grant.placement.own_ranges.as_ref().zip(request.placement.own_ranges.as_ref());
                lists.is_some_and(|(granted, asked)| !granted.admit_the_same(asked))
            }
            None => true,
        };
        (is_new_or_edited || self.is_out_of_step_with(&request.owner.claim)) && !self.can_have_list_of(request)
    }

    /// Whether its list is not the one that the claim has now. A list begins as that of all its claims, so only an
    /// owner's edit can part them.
    fn is_out_of_step_with(&self, claim: &ObjectRef) -> bool {
        let differs = |reservation: &Arc<Reservation>| !self.list.admit_the_same(&self.list_of(reservation));
        self.has_list() && self.reservations.get(claim).is_some_and(differs)
    }

    /// Whom the reservation's owner admits. Its request's ports have the pool's part in their ranges too.
    fn list_of(&self, reservation: &Reservation) -> SourceRanges {
        let known = reservation.own_ranges();
        let is_current = |asked: &SourceRanges| {
            reservation.ranges.is_none() && asked.within(&self.spec.every_port.source_ranges).admit_the_same(&known)
        };
        let asked = reservation.request.placement.own_ranges.clone().unwrap_or_default();
        if is_current(&asked) { asked } else { known }
    }

    /// The list that all its claims have, if that is news and it may have it.
    fn next_list(&self) -> Option<SourceRanges> {
        let mut holders = self.holders();
        let first = holders.next()?;
        let wanted = self.list_of(first);
        if wanted.admit_the_same(&self.list) || !holders.all(|other| self.list_of(other).admit_the_same(&wanted)) {
            return None;
        }
        // The pool limits the lists, and so a first one has to come in a request.
        let is_admitted = self.has_list() || self.holders().any(|it| it.request.placement.list().is_some());
        (is_admitted && self.is_all_berths()).then_some(wanted)
    }
}

pub(super) fn follow_list(step: &mut Step<Balancer>) {
    let state = step.state();
    if state.spec.every_port.has_one_list
        && let Some(to) = state.next_list()
    {
        step.emit(E::ListChanged { from: state.list.clone(), to });
    }
}
