//! Finding a place for each claim in a review's queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::accord::{Accord, Peers, has_seat_elsewhere};
use super::decide::Choice;
use super::forecast::Forecast;
use super::review::is_at_other_address;
use super::{Offer, Outlook, Pool, PoolClaim, PoolEvent as E, Seat};
use crate::model::balancer::Standing;
use crate::model::budget::{self, Budget};
use crate::model::terms::Numbers;
use crate::model::{Balancer, Batch, Meta, Name, ObjectRef, Reason, Seen};

pub(super) struct Placer<'a> {
    outlook: &'a Outlook<'a>,
    balancers: &'a BTreeMap<Name, Arc<Balancer>>,
    /// It has every claim whose reservation is unanswered.
    queue: &'a [ObjectRef],
    budget: Budget<'a>,
    // These are costly, so each is made only when a claim needs it.
    forecast: Option<Forecast>,
    after_departures: Option<Forecast>,
    /// The seat last given. The forecasts take it in only when another claim is placed.
    last_seat: Option<Seat>,
    peers: Peers,
    /// Claims that cannot keep their numbers. They go last, so as not to take those of others.
    displaced: Vec<ObjectRef>,
    is_waiting_for_room: bool,
}

impl<'a> Placer<'a> {
    pub(super) fn new(
        outlook: &'a Outlook<'a>,
        balancers: &'a BTreeMap<Name, Arc<Balancer>>,
        queue: &'a [ObjectRef],
        under_way: &'a BTreeSet<ObjectRef>,
    ) -> Self {
        let budget = Budget::new(balancers, under_way);
        let (forecast, after_departures, last_seat, peers, displaced, is_waiting_for_room) = Default::default();
        Self {
            outlook,
            balancers,
            queue,
            forecast,
            after_departures,
            budget,
            last_seat,
            peers,
            displaced,
            is_waiting_for_room,
        }
    }

    /// Returns whether any claim waits for listeners that are on their way out.
    pub(super) fn place_all(mut self, pool: &mut Pool, batch: &mut Batch) -> bool {
        let mut claims = self.queue.to_vec();
        // Numbers that another pool has set aside must not go to someone else here.
        claims.sort_by_cached_key(|claim| !has_seat_elsewhere(pool, claim, self.outlook));
        for claim in &claims {
            self.place(pool, batch, claim, true);
        }
        for claim in &std::mem::take(&mut self.displaced) {
            self.place(pool, batch, claim, false);
        }
        self.is_waiting_for_room
    }

    fn place(&mut self, pool: &mut Pool, batch: &mut Batch, claim: &ObjectRef, may_defer: bool) {
        if let Some(seat) = self.last_seat.take() {
            self.forecast.iter_mut().chain(&mut self.after_departures).for_each(|it| it.assume(pool, &seat));
        }
        let Some(is_blocked) = self.note_numbers(pool, batch, claim) else { return };
        let Some(known) = pool.claims.get(claim).cloned() else { return };
        let moving = self.must_move(&known);
        let (mut offers, mut obstacle) = match known.seat.is_none() || moving {
            true => self.offers(pool, &known, batch.meta),
            false => Default::default(),
        };
        if !self.prefer_kept_numbers(&mut offers, &known) && may_defer {
            return self.displaced.push(claim.clone());
        }
        let mut choice = pool.choose(&known, &offers, &obstacle, moving);
        let is_barred = is_blocked && known.seat.is_none() || known.asked.lacks_numbers();
        if is_barred && matches!(choice, Choice::Reserve(_) | Choice::Create) {
            (offers, obstacle) = (Vec::new(), Some(Reason::NO_COMMON_NUMBER));
            choice = pool.choose(&known, &offers, &obstacle, moving);
        }
        if choice == Choice::Nothing || self.must_wait(pool, &known, &choice, batch.meta) {
            return;
        }
        batch.run(pool, E::CapacitySeen { claim: claim.clone(), offers, obstacle, moving }, Some(known.revised));

        let Some(seat) = pool.claims.get(claim).and_then(|known| known.seat.as_ref()) else { return };
        self.last_seat = Some(seat.clone());
        if !matches!(choice, Choice::Wait(_)) {
            self.budget.promise(seat);
            if !is_blocked {
                self.peers.follow(&seat.request, self.outlook, batch.meta);
            }
        }
    }

    /// Notes on a claim the numbers that its pools agree on, or that it would like to keep in a move.
    /// Returns whether its pools fail to agree, or `None` if it is too early to say.
    fn note_numbers(&mut self, pool: &mut Pool, batch: &mut Batch, claim: &ObjectRef) -> Option<bool> {
        let known = pool.claims.get(claim)?.clone();
        if !known.asked.is_joint() {
            if self.must_move(&known) {
                note(
                    pool,
                    batch,
                    &known,
                    &self.numbers_to_keep(&known)?,
                    "it is about to move, and would keep its numbers",
                );
            }
            return Some(false);
        }
        let forecast =
            self.forecast.get_or_insert_with(|| Forecast::for_claims(pool, self.queue, self.balancers, batch.meta));
        match self.peers.accord(pool, forecast, &known, self.outlook, batch.meta)? {
            Accord::Reached(numbers) => {
                note(pool, batch, &known, &numbers, "its pools have these numbers in common");
                Some(false)
            }
            Accord::Blocked { numbers, has_served } => {
                // All or none: a place that no client knows of is given back.
                for seat in known.seats().filter(|_| !has_served) {
                    let (balancer, refusal) = (seat.balancer.clone(), Some(Reason::NO_COMMON_NUMBER));
                    batch.run(pool, E::Answered { claim: claim.clone(), balancer, refusal }, Some(known.revised));
                }
                let is_unknown = |seat: &&Seat| {
                    self.balancers
                        .get(&seat.balancer)
                        .is_none_or(|found| found.served(&seat.request).iter().all(Option::is_none))
                };
                if let Some(from) = known.previous.as_ref().filter(|_| has_served).filter(is_unknown) {
                    batch.run(
                        pool,
                        E::MoveFinished { claim: claim.clone(), from: from.balancer.clone() },
                        Some(known.revised),
                    );
                }
                note(pool, batch, &known, &numbers, "its pools have no other numbers in common");
                Some(true)
            }
        }
    }

    /// Those of its oldest seat, which is the one that clients know.
    fn numbers_to_keep(&self, known: &PoolClaim) -> Option<Numbers> {
        let served = self.balancers.get(&known.seats().last()?.balancer)?.served(&known.asked);
        Some(known.asked.ports.iter().zip(served).map(|(ask, port)| port.filter(|_| ask.exact.is_none())).collect())
    }

    fn must_move(&self, known: &PoolClaim) -> bool {
        let Some(seat) = &known.seat else { return false };
        let Some(balancer) = self.balancers.get(&seat.balancer) else { return false };
        let tenancy = balancer.tenancies.get(&seat.request.owner.claim);
        tenancy.filter(|found| found.ticket == seat.ticket && found.request == seat.request).is_some_and(|tenancy| {
            balancer.orders.drain && !known.asked.must_stay()
                || is_at_other_address(balancer, &seat.request)
                || matches!(tenancy.standing, Standing::Waiting { movable: true, .. })
        })
    }

    fn offers(&mut self, pool: &Pool, known: &PoolClaim, meta: Meta) -> (Vec<Offer>, Option<Reason>) {
        let forecast =
            self.forecast.get_or_insert_with(|| Forecast::for_claims(pool, self.queue, self.balancers, meta));
        let (mut offers, obstacle) = forecast.offers(pool, known);
        let size = budget::size_of(&known.asked);
        offers.retain(|offer| self.budget.allows_claim(pool, &offer.balancer, size));
        if offers.is_empty() && known.asked.address().is_some() {
            return (offers, forecast.address_obstacle(pool, &known.asked, self.outlook));
        }
        (offers, obstacle)
    }

    /// Leaves only the offers that keep the claim's numbers. Returns false if there are only others.
    fn prefer_kept_numbers(&self, offers: &mut Vec<Offer>, known: &PoolClaim) -> bool {
        let has_numbers = !offers.is_empty() && known.asked.numbers().iter().any(Option::is_some);
        let Some(forecast) = self.forecast.as_ref().filter(|_| has_numbers) else { return true };
        let keeps = |offer: &&Offer| forecast.keeps_numbers(&offer.balancer, &known.asked);
        let keeping: Vec<_> = offers.iter().filter(keeps).cloned().collect();
        if keeping.is_empty() {
            return false;
        }
        *offers = keeping;
        true
    }

    /// Whether a choice is put off, without a record.
    fn must_wait(&mut self, pool: &Pool, known: &PoolClaim, choice: &Choice, meta: Meta) -> bool {
        match (choice, &known.seat) {
            // An edit that its balancer has no bytes for, unless it is leaving anyway.
            (Choice::Admit, Some(seat)) if seat.request != known.asked => {
                !self.balancers.get(&seat.balancer).is_some_and(|balancer| balancer.orders.drain)
                    && !self.budget.allows_edit(pool, &seat.balancer, &known.asked)
            }
            (Choice::Create, _) if self.outlook.is_patient => {
                let later =
                    self.after_departures.get_or_insert_with(|| Forecast::after_departures(pool, self.balancers, meta));
                let will_have_room = later.keep_room_for(pool, known);
                self.is_waiting_for_room |= will_have_room;
                will_have_room
            }
            _ => false,
        }
    }
}

fn note(pool: &mut Pool, batch: &mut Batch, known: &PoolClaim, numbers: &Numbers, why: &str) {
    if known.asked.numbers() != *numbers {
        let input = E::Asked { request: known.asked.with_numbers(numbers), seen: Seen::new(why) };
        batch.run(pool, input, Some(known.revised));
    }
}
