//! How each event changes a pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Pool, PoolBalancer, PoolClaim, PoolEvent as E, PoolSpec, Reservation, Retained};
use crate::model::{Machine, Meta, Name, Numbers, ObjectRef, Request};

impl Pool {
    pub(super) fn apply_event(&mut self, event: &E, meta: Meta) {
        match event {
            E::Closed {} => {
                *self = Self { retained: std::mem::take(&mut self.retained), ..Self::new(self.name.clone()) };
                return;
            }
            // A review that decides nothing is not recorded, so its input must leave no trace.
            E::Reviewed { .. } => return,
            E::Configured { spec, .. } => self.spec = spec.clone(),
            E::PortsReserved { ports } => Arc::make_mut(&mut self.spec).rules.reserved = ports.clone(),
            E::Recovered { spec, balancers, reservations } | E::TakenOver { spec, balancers, reservations } => {
                self.spec = spec.clone();
                self.recover(balancers, reservations, meta);
            }
            E::Retained { id, .. } => {
                let PoolSpec { driver, parameters, .. } = PoolSpec::clone(&self.spec);
                self.retained.retain(|retained| retained.id != *id);
                self.retained.push(Retained { id: id.clone(), driver, parameters });
            }
            E::Added { balancer, origin } => {
                self.retained.retain(|retained| origin.record_id() != Some(&retained.id));
                self.last_number = self.last_number.max(Self::number_of(balancer));
                self.balancers
                    .insert(balancer.clone(), Arc::new(PoolBalancer { origin: origin.clone(), retire: None }));
            }
            E::Retired { balancer, retire } => {
                if let Some(balancer) = self.balancers.get_mut(balancer) {
                    Arc::make_mut(balancer).retire = Some(*retire);
                }
            }
            E::Removed { balancer } => {
                self.balancers.remove(balancer);
            }
            E::Withdrawn { claim, .. } => {
                self.take(claim);
            }
            E::Asked { request, numbers, .. } => {
                let mut known = self.take(&request.owner.claim).unwrap_or_else(|| PoolClaim::new(request, meta));
                if !known.request.has_same_ports(request) {
                    known.agreement = None;
                }
                self.put(PoolClaim { request: request.clone(), numbers: numbers.clone(), revised: meta.seq, ..known });
            }
            E::CapacitySeen { .. } | E::Emptied { .. } => {}
            E::PoolsCompared { claim, .. }
            | E::NumbersChosen { claim, .. }
            | E::MoveNeeded { claim, .. }
            | E::PutOff { claim, .. }
            | E::GivenBack { claim, .. }
            | E::MoveCancelled { claim, .. }
            | E::Answered { claim, .. }
            | E::MoveFinished { claim, .. }
            | E::Reserved { claim, .. }
            | E::Admitted { claim }
            | E::OldPlaceAmended { claim, .. }
            | E::Waiting { claim, .. } => {
                if let Some(mut known) = self.take(claim) {
                    known.apply(event, meta);
                    self.put(known);
                }
            }
        }
        self.seq = meta.seq;
    }

    fn recover(
        &mut self,
        balancers: &BTreeMap<Name, Arc<PoolBalancer>>,
        reservations: &BTreeMap<ObjectRef, Vec<Reservation>>,
        meta: Meta,
    ) {
        self.last_number = balancers.keys().map(|name| Self::number_of(name)).fold(self.last_number, u32::max);
        self.balancers = balancers.clone();
        self.claims.clear();
        self.rebuild_index();
        for reservations in reservations.values() {
            let Some(newest) = reservations.first() else { continue };
            self.put(PoolClaim {
                numbers: newest.numbers.clone(),
                reservation: Some(newest.clone()),
                previous: reservations.get(1).cloned(),
                ..PoolClaim::new(&newest.request, meta)
            });
        }
    }
}

impl PoolClaim {
    fn new(request: &Arc<Request>, meta: Meta) -> Self {
        Self {
            request: request.clone(),
            numbers: Numbers::Any,
            agreement: None,
            arrived: meta.seq,
            revised: meta.seq,
            reservation: None,
            previous: None,
            waiting: None,
            must_move_since: None,
            put_off: None,
        }
    }

    fn apply(&mut self, event: &E, meta: Meta) {
        self.revised = meta.seq;
        if matches!(event, E::Reserved { .. } | E::Admitted { .. } | E::Waiting { .. }) {
            self.put_off = None;
        }
        match event {
            E::MoveNeeded { since, .. } => self.must_move_since = Some(*since),
            E::PutOff { cause, .. } => self.put_off = Some(cause.clone()),
            E::GivenBack { balancer, .. } if self.previous.as_ref().is_some_and(|it| it.balancer == *balancer) => {
                self.previous = None;
            }
            E::PoolsCompared { agreement, .. } => self.agreement = Some(agreement.clone()),
            E::NumbersChosen { numbers, .. } => self.numbers = numbers.clone(),
            E::Reserved { balancer, .. } => {
                let old = self.reservation.replace(Reservation {
                    balancer: balancer.clone(),
                    id: meta.seq,
                    request: self.request.clone(),
                    numbers: self.numbers.clone(),
                    granted: false,
                });
                // If a move is redirected, the first reservation is the one that clients still use.
                self.previous = self.previous.take().or(old);
                self.waiting = None;
            }
            E::Answered { refusal: Some(_), .. } | E::GivenBack { .. } | E::MoveCancelled { .. } => {
                self.reservation = self.previous.take();
            }
            E::Answered { refusal: None, .. } => {
                if let Some(reservation) = &mut self.reservation {
                    reservation.granted = true;
                }
            }
            E::MoveFinished { .. } => self.previous = None,
            E::Admitted { .. } => {
                if let Some(reservation) = &mut self.reservation {
                    reservation.request = self.request.clone();
                    reservation.numbers = self.numbers.clone();
                }
                self.waiting = None;
            }
            E::OldPlaceAmended { .. } => {
                if let Some(previous) = &mut self.previous {
                    previous.request = Arc::new(previous.request.with_settings_of(&self.request));
                }
            }
            E::Waiting { reason, .. } => self.waiting = Some(reason.clone()),
            _ => {}
        }
    }
}
