//! How each event changes a pool.

use std::sync::Arc;

use super::{Pool, PoolClaim, PoolEvent as E, PoolMember, Seat};
use crate::model::{Machine, Meta, ObjectRef, Request};

impl Pool {
    pub(super) fn apply_event(&mut self, event: &E, meta: Meta) {
        match event {
            E::Configured { spec, .. } => self.spec = spec.clone(),
            E::Closed {} => return *self = Self::new(self.name.clone()),
            E::Recovered { spec, members, seats } => {
                let last_number = members.keys().map(|name| Self::number_of(name)).fold(self.last_number, u32::max);
                *self =
                    Self { spec: spec.clone(), members: members.clone(), last_number, ..Self::new(self.name.clone()) };
                for seats in seats.values() {
                    let Some(seat) = seats.first() else { continue };
                    let (previous, claim) = (seats.get(1).cloned(), PoolClaim::new(&seat.request, meta));
                    self.put(PoolClaim { seat: Some(seat.clone()), previous, ..claim });
                }
            }
            E::Added { balancer, origin } => {
                self.last_number = self.last_number.max(Self::number_of(balancer));
                self.members.insert(balancer.clone(), Arc::new(PoolMember { origin: origin.clone(), retire: None }));
            }
            E::Retired { balancer, retire } => {
                if let Some(member) = self.members.get_mut(balancer) {
                    Arc::make_mut(member).retire = Some(*retire);
                }
            }
            E::Removed { balancer } => drop(self.members.remove(balancer)),
            E::Withdrawn { claim, .. } => drop(self.take(claim)),
            E::Asked { request, .. } => {
                let known = self.take(&request.owner.claim).unwrap_or_else(|| PoolClaim::new(request, meta));
                self.put(PoolClaim { asked: request.clone(), revised: meta.seq, ..known });
            }
            E::CapacitySeen { .. } | E::Emptied { .. } => {}
            E::Answered { claim, .. }
            | E::MoveFinished { claim, .. }
            | E::Reserved { claim, .. }
            | E::Admitted { claim }
            | E::Waiting { claim, .. } => {
                if let Some(mut known) = self.take(claim) {
                    known.apply(event, meta);
                    self.put(known);
                }
            }
        }
        self.seq = meta.seq;
    }

    fn take(&mut self, claim: &ObjectRef) -> Option<PoolClaim> {
        let known = self.claims.remove(claim)?;
        self.unsettled.remove(&known.queue_key());
        Some(Arc::unwrap_or_clone(known))
    }

    fn put(&mut self, claim: PoolClaim) {
        if !claim.is_settled() {
            self.unsettled.insert(claim.queue_key());
        }
        self.claims.insert(claim.asked.owner.claim.clone(), Arc::new(claim));
    }
}

impl PoolClaim {
    fn new(request: &Arc<Request>, meta: Meta) -> Self {
        Self { asked: request.clone(), arrived: meta.seq, revised: meta.seq, seat: None, previous: None, waiting: None }
    }

    fn apply(&mut self, event: &E, meta: Meta) {
        self.revised = meta.seq;
        match event {
            E::Reserved { balancer, .. } => {
                let (balancer, request) = (balancer.clone(), self.asked.clone());
                let old = self.seat.replace(Seat { balancer, ticket: meta.seq, request, granted: false });
                // If a move is redirected, the first seat is the one that clients still use.
                (self.previous, self.waiting) = (self.previous.take().or(old), None);
            }
            E::Answered { refusal: Some(_), .. } => self.seat = self.previous.take(),
            E::Answered { refusal: None, .. } => self.seat.iter_mut().for_each(|seat| seat.granted = true),
            E::MoveFinished { .. } => self.previous = None,
            E::Admitted { .. } => {
                self.seat.iter_mut().for_each(|seat| seat.request = self.asked.clone());
                self.waiting = None;
            }
            E::Waiting { reason, .. } => self.waiting = Some(reason.clone()),
            _ => {}
        }
    }
}
