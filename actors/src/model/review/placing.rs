//! Finding a place for each claim in a review's queue.

use std::collections::BTreeSet;

use super::common_ports::{Comparison, Coordinator};
use super::context::Balancers;
use super::forecast::Forecast;
use super::lists::{self, Lists};
use super::{Context, joint};
use crate::model::balancer::Decision;
use crate::model::budget::{self, Budget};
use crate::model::pool::{Agreement, Choice, MoveCause, Offer, PoolClaim, PutOff, Reservation};
use crate::model::{Batch, Meta, Numbers, NumbersByPort, ObjectRef, Pool, PoolEvent as E, Reason, Seq};

pub(super) struct Placer<'a> {
    context: &'a Context<'a>,
    balancers: &'a Balancers,
    /// It has every claim whose reservation is unanswered.
    queue: &'a [ObjectRef],
    budget: Budget<'a>,
    // These are costly, so each is made only when a claim needs it.
    forecast: Option<Forecast>,
    after_departures: Option<Forecast>,
    coordinator: Option<Coordinator<'a>>,
    /// The forecasts take it in only when another claim is placed.
    last_reservation: Option<Reservation>,
    is_waiting_for_room: bool,
}

/// What a claim's other pools leave this one free to do.
enum Leeway {
    Full,
    /// The numbers were chosen for being free on the balancers that there are.
    NoNewBalancer,
    /// The pools have not agreed, for this reason, so it gets no first reservation.
    NoReservation(Reason),
}

/// What a pool sees of its balancers for one claim.
#[derive(Default)]
struct Capacity {
    offers: Vec<Offer>,
    obstacle: Option<Reason>,
    moving: bool,
}

impl<'a> Placer<'a> {
    pub(super) fn new(
        context: &'a Context<'a>,
        balancers: &'a Balancers,
        queue: &'a [ObjectRef],
        under_way: &'a BTreeSet<ObjectRef>,
    ) -> Self {
        Self {
            context,
            balancers,
            queue,
            budget: Budget::new(balancers, under_way),
            forecast: None,
            after_departures: None,
            coordinator: None,
            last_reservation: None,
            is_waiting_for_room: false,
        }
    }

    /// Returns whether any claim waits for listeners that are on their way out.
    pub(super) fn place_all(mut self, pool: &mut Pool, batch: &mut Batch) -> bool {
        let mut claims: Vec<_> = self.queue.iter().collect();
        // Numbers that pools have agreed on must not go to someone else here.
        claims.sort_by_cached_key(|claim| !self.has_agreed_numbers(pool, claim));
        // Claims that cannot keep their numbers go last, so as not to take those of others.
        let mut displaced = Vec::new();
        for claim in claims {
            let Some((mut capacity, leeway)) = self.look(pool, batch, claim) else { continue };
            if self.narrow_to_kept_numbers(pool, claim, &mut capacity) {
                self.place(pool, batch, claim, capacity, leeway);
            } else {
                displaced.push(claim);
            }
        }
        for claim in displaced {
            let Some((mut capacity, leeway)) = self.look(pool, batch, claim) else { continue };
            self.narrow_to_kept_numbers(pool, claim, &mut capacity);
            self.place(pool, batch, claim, capacity, leeway);
        }
        self.is_waiting_for_room
    }

    fn has_agreed_numbers(&self, pool: &Pool, claim: &ObjectRef) -> bool {
        let agreement =
            pool.claims.get(claim).and_then(|it| joint::agreement(&it.request, pool, self.context.recorded));
        matches!(agreement, Some(Agreement::Reached { .. }))
    }

    /// Chooses the claim's numbers, and sees which balancers could take it. `None` if it is too early to say.
    fn look(&mut self, pool: &mut Pool, batch: &mut Batch, claim: &ObjectRef) -> Option<(Capacity, Leeway)> {
        if let Some(reservation) = self.last_reservation.take() {
            for forecast in self.forecast.iter_mut().chain(&mut self.after_departures) {
                forecast.assume(pool, &reservation);
            }
        }
        let known = pool.claims.get(claim)?.clone();
        let mut leeway = Leeway::Full;
        if known.request.placement.is_joint() {
            if known.request.placement.coordinator() == Some(&pool.name) {
                self.coordinate(pool, batch, &known)?;
            }
            leeway = self.follow_agreement(pool, batch, claim)?;
        }
        let moving = self.note_move(pool, batch, claim);
        if moving && !known.request.placement.is_joint() {
            choose_numbers(pool, batch, claim, self.numbers_to_keep(&known)?);
        }

        let known = pool.claims.get(claim)?;
        if known.reservation.is_some() && !moving {
            return Some((Capacity::default(), leeway));
        }
        let (offers, obstacle) = self.offers(pool, known, batch.meta);
        Some((Capacity { offers, obstacle, moving }, leeway))
    }

    fn place(&mut self, pool: &mut Pool, batch: &mut Batch, claim: &ObjectRef, capacity: Capacity, leeway: Leeway) {
        let Some(known) = pool.claims.get(claim).cloned() else { return };
        let Capacity { mut offers, obstacle, moving } = capacity;
        if let Some(forecast) = &self.forecast {
            forecast.spare_released_numbers(pool, &known, &mut offers);
        }
        let mut choice = pool.choose(&known, &offers, obstacle.as_ref(), moving);
        if let Some(reason) = self.bar(&known, &choice, leeway) {
            choice = pool.choose(&known, &[], Some(&reason), moving);
        }
        if choice == Choice::Admit
            && let Some(limit) = self.bar_first_list(pool, &known, batch.meta)
        {
            choice = if known.waiting.as_ref() == Some(&limit) { Choice::Nothing } else { Choice::Wait(limit) };
        }
        if let Some(reason) = self.why_full(pool, &known, &choice) {
            choice = if known.waiting.as_ref() == Some(&reason) { Choice::Nothing } else { Choice::Wait(reason) };
        }
        if choice == Choice::Nothing {
            return;
        }
        if let Some(cause) = self.put_off(pool, &known, &choice, batch.meta) {
            if known.put_off.as_ref() != Some(&cause) {
                batch.run(pool, E::PutOff { claim: claim.clone(), cause }, Some(known.revised));
            }
            return;
        }
        let mut cause = known.revised;
        if rests_on_capacity(&choice) {
            let address = known.request.placement.address.clone();
            let seen = E::CapacitySeen { claim: claim.clone(), offers, obstacle, moving, address };
            cause = batch.meta.seq;
            batch.run(pool, seen, Some(known.revised));
        }
        let is_wait = matches!(choice, Choice::Wait(_));
        pool.carry_out(batch, claim.clone(), choice, cause);

        let Some(reservation) = pool.claims.get(claim).and_then(|known| known.reservation.as_ref()) else { return };
        self.last_reservation = Some(reservation.clone());
        if !is_wait {
            self.budget.promise(reservation);
        }
    }

    /// What the pool lacks besides slots, if the claim is to wait or go on waiting because it is full.
    fn why_full(&self, pool: &Pool, known: &PoolClaim, choice: &Choice) -> Option<Reason> {
        let ((Choice::Wait(Reason::PoolFull { max }), _) | (Choice::Nothing, Some(Reason::PoolFull { max }))) =
            (choice, &known.waiting)
        else {
            return None;
        };
        Some(Reason::PoolShort { max: *max, shortage: self.forecast.as_ref()?.shortage(pool, known)? })
    }

    /// Why the claim's other pools rule the choice out, if they do.
    fn bar(&self, known: &PoolClaim, choice: &Choice, leeway: Leeway) -> Option<Reason> {
        if !matches!(choice, Choice::Reserve(_) | Choice::Create) {
            return None;
        }
        // Such a claim moves for a drain or an address, and not for its numbers.
        let fits_where_it_is = || {
            let balancer = known.reservation.as_ref().and_then(|it| self.balancers.get(&it.balancer));
            balancer.is_some_and(|balancer| balancer.fits(&known.request, &known.numbers).is_ok())
        };
        let lacks_numbers = known.numbers.are_missing_for(&known.request);
        match leeway {
            Leeway::NoReservation(reason) => (lacks_numbers || known.reservation.is_none()).then_some(reason),
            Leeway::NoNewBalancer if *choice == Choice::Create && !fits_where_it_is() => Some(Reason::Comparing),
            Leeway::NoNewBalancer | Leeway::Full => lacks_numbers.then_some(Reason::Comparing),
        }
    }

    /// Why an edit may not give the claim's balancer a list, if it would.
    fn bar_first_list(&mut self, pool: &Pool, known: &PoolClaim, meta: Meta) -> Option<Reason> {
        known.request.placement.list()?;
        let name = &known.reservation.as_ref()?.balancer;
        let forecast =
            self.forecast.get_or_insert_with(|| Forecast::for_claims(pool, self.queue, self.balancers, meta));
        forecast.balancer(name).filter(|balancer| lists::would_take(known, balancer))?;
        Lists::around(known, pool, forecast)?.bar(Some(name))
    }

    /// Records what the claim's pools have in common, if that is news. `None` if it is too early to say.
    fn coordinate(&mut self, pool: &mut Pool, batch: &mut Batch, known: &PoolClaim) -> Option<()> {
        let meta = batch.meta;
        let forecast =
            self.forecast.get_or_insert_with(|| Forecast::for_claims(pool, self.queue, self.balancers, meta));
        let coordinator = self.coordinator.get_or_insert_with(|| Coordinator::new(self.context, meta));
        let Comparison { agreement, passed_over } = coordinator.compare_pools(pool, forecast, known)?;
        let is_news = match (&known.agreement, &agreement) {
            // Once the balancer is bought, the same numbers need none.
            (Some(Agreement::Reached { numbers: old, .. }), Agreement::Reached { numbers, may_buy: false }) => {
                old != numbers
            }
            (old, new) => old.as_ref() != Some(new),
        };
        if is_news {
            coordinator.expect(&known.request, &agreement);
            let claim = known.request.owner.claim.clone();
            batch.run(pool, E::PoolsCompared { claim, agreement, passed_over }, Some(known.revised));
        }
        Some(())
    }

    /// `None` if the coordinator has yet to decide on things as they are.
    fn follow_agreement(&self, pool: &mut Pool, batch: &mut Batch, claim: &ObjectRef) -> Option<Leeway> {
        let recorded = self.context.recorded;
        let known = pool.claims.get(claim)?.clone();
        let agreement = joint::agreement(&known.request, pool, recorded)?;
        let mut fixed = joint::fixed_numbers(&known.request, pool, recorded);
        if let Agreement::Reached { numbers, may_buy } = agreement {
            // A listener has opened on another number since, and must not be moved.
            if fixed.iter().any(|(port, number)| numbers.get(port) != Some(number)) {
                return None;
            }
            choose_numbers(pool, batch, claim, numbers);
            return Some(if may_buy { Leeway::Full } else { Leeway::NoNewBalancer });
        }

        let reason = agreement.reason_in(&pool.name);
        let served = joint::served_in(&known, &known.request, recorded);
        if served.is_empty() {
            give_back(pool, batch, &known, known.reservations(), &reason);
        } else {
            give_back(pool, batch, &known, known.previous.iter().filter(|it| self.is_unknown(it)), &reason);
            // A port that serves here takes no other number until every pool can give that.
            fixed.retain(|port, number| served.get(port) == Some(number));
        }
        choose_numbers(pool, batch, claim, fixed);
        Some(Leeway::NoReservation(reason))
    }

    /// Whether no client can know of this place.
    fn is_unknown(&self, reservation: &Reservation) -> bool {
        self.balancers
            .get(&reservation.balancer)
            .is_none_or(|balancer| balancer.served(&reservation.request).is_empty())
    }

    /// Those of its oldest reservation, which is the one that clients know.
    fn numbers_to_keep(&self, known: &PoolClaim) -> Option<NumbersByPort> {
        let mut served = self.balancers.get(&known.reservations().last()?.balancer)?.served(&known.request);
        for port in known.request.ports.iter().filter(|port| port.exact.is_some()) {
            served.remove(&port.wanted);
        }
        Some(served)
    }

    /// Returns whether the claim has to move, and records why if that is news.
    fn note_move(&self, pool: &mut Pool, batch: &mut Batch, claim: &ObjectRef) -> bool {
        let Some(known) = pool.claims.get(claim).cloned() else { return false };
        let Some(reservation) = &known.reservation else { return false };
        let Some((cause, since)) = self.cause_to_move(&known, reservation) else { return false };
        if known.must_move_since != Some(since) {
            let from = reservation.balancer.clone();
            batch.run(pool, E::MoveNeeded { claim: claim.clone(), from, cause, since }, Some(since));
        }
        true
    }

    /// With the record behind it.
    fn cause_to_move(&self, known: &PoolClaim, reservation: &Reservation) -> Option<(MoveCause, Seq)> {
        let balancer = self.balancers.get(&reservation.balancer)?;
        let arrived = reservation.on(balancer)?;
        let named = reservation.request.placement.address.as_deref();
        // A claim has two places at most, so a second move would close ports that clients use.
        let must_finish_move = known.previous.is_some() && balancer.works_for(&known.request.owner.claim);
        if balancer.controls.drain && !known.request.placement.stay && !must_finish_move {
            let (since, seen) = balancer.drain_order.clone().unwrap_or((arrived.id, Default::default()));
            Some((MoveCause::Drain(seen), since))
        } else if balancer.lacks_address(named) {
            Some((MoveCause::Address(named?.to_owned()), arrived.decided))
        } else if let Decision::Waiting { reason, movable: true } = &arrived.decision {
            Some((MoveCause::Edit(reason.clone()), arrived.decided))
        } else {
            None
        }
    }

    fn offers(&mut self, pool: &Pool, known: &PoolClaim, meta: Meta) -> (Vec<Offer>, Option<Reason>) {
        let forecast =
            self.forecast.get_or_insert_with(|| Forecast::for_claims(pool, self.queue, self.balancers, meta));
        let (mut offers, obstacle) = forecast.offers(pool, known);
        let size = budget::size_of(&known.request);
        offers.retain(|offer| self.budget.allows_claim(pool, &offer.balancer, size));
        if let Some(lists) = Lists::around(known, pool, forecast) {
            lists.narrow(&mut offers);
            if let Some(limit) = lists.bar(None).filter(|_| offers.is_empty()) {
                return (offers, Some(limit));
            }
        }
        if offers.is_empty() && known.request.placement.address.is_some() {
            return (offers, forecast.address_obstacle(pool, known, self.context));
        }
        let home = known.reservation.as_ref().and_then(|it| self.balancers.get(&it.balancer));
        let leaves_for_list = home.is_some_and(|home| home.has_other_list_than(&known.request));
        (offers, obstacle.or(leaves_for_list.then_some(Reason::OtherList)))
    }

    /// Leaves only the offers that keep the claim's numbers. Returns false if there are only others.
    fn narrow_to_kept_numbers(&self, pool: &Pool, claim: &ObjectRef, capacity: &mut Capacity) -> bool {
        let (Some(forecast), Some(known)) = (&self.forecast, pool.claims.get(claim)) else { return true };
        if capacity.offers.is_empty() || known.numbers == Numbers::Any {
            return true;
        }
        let keeps = |offer: &&Offer| forecast.keeps_numbers(&offer.balancer, known);
        let keeping: Vec<_> = capacity.offers.iter().filter(keeps).cloned().collect();
        if keeping.is_empty() {
            return false;
        }
        capacity.offers = keeping;
        true
    }

    /// Why a choice is not carried out yet, if it is not.
    fn put_off(&mut self, pool: &Pool, known: &PoolClaim, choice: &Choice, meta: Meta) -> Option<PutOff> {
        match (choice, &known.reservation) {
            (Choice::Admit, Some(Reservation { balancer, .. })) if known.has_pending_edit() => {
                let is_leaving = self.balancers.get(balancer).is_some_and(|balancer| balancer.controls.drain);
                let must_wait = !is_leaving && !self.budget.allows_edit(pool, balancer, known);
                must_wait.then(|| PutOff::LacksBytes(balancer.clone()))
            }
            (Choice::Create, _) if self.context.is_patient => {
                let later =
                    self.after_departures.get_or_insert_with(|| Forecast::after_departures(pool, self.balancers, meta));
                let will_have_room = later.keep_room_for(pool, known);
                self.is_waiting_for_room |= will_have_room;
                will_have_room.then_some(PutOff::AwaitsRoom)
            }
            _ => None,
        }
    }
}

/// Whether the room on the pool's balancers had a say in it.
fn rests_on_capacity(choice: &Choice) -> bool {
    match choice {
        Choice::Nothing | Choice::Admit => false,
        Choice::Reserve(_) | Choice::Create => true,
        Choice::Wait(Reason::TooManyPorts { .. } | Reason::NamespaceLimit { .. } | Reason::PoolDeleting) => false,
        Choice::Wait(reason) => !reason.is_joint(),
    }
}

fn choose_numbers(pool: &mut Pool, batch: &mut Batch, claim: &ObjectRef, numbers: NumbersByPort) {
    let Some(known) = pool.claims.get(claim) else { return };
    let numbers = Numbers::new(&known.request.placement, numbers);
    if known.numbers != numbers {
        let cause = Some(known.revised);
        batch.run(pool, E::NumbersChosen { claim: claim.clone(), numbers }, cause);
    }
}

/// All or none: a place that no client knows of is given back.
fn give_back<'a>(
    pool: &mut Pool,
    batch: &mut Batch,
    known: &PoolClaim,
    reservations: impl Iterator<Item = &'a Reservation>,
    reason: &Reason,
) {
    for reservation in reservations {
        let claim = known.request.owner.claim.clone();
        let balancer = reservation.balancer.clone();
        batch.run(pool, E::GivenBack { claim, balancer, reason: reason.clone() }, Some(known.revised));
    }
}
