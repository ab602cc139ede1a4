//! What a pool expects of its balancers, worked out with their own rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Context;
use super::context::Balancers;
use crate::model::balancer::{Command, Failure};
use crate::model::pool::{Offer, PoolClaim, Reservation};
use crate::model::{Balancer, BalancerEvent, Batch, Machine, Meta, Name, ObjectRef, Pool, Reason, Shortage, budget};

/// The balancers as they will be once every reservation has reached them.
pub(super) struct Forecast {
    rooms: BTreeMap<Name, Room>,
    meta: Meta,
}

struct Room {
    balancer: Arc<Balancer>,
    free: u32,
}

impl Forecast {
    pub(super) fn new(pool: &Pool, recorded: &Balancers, meta: Meta) -> Self {
        Self::for_claims(pool, pool.unsettled().map(|key| &key.claim), recorded, meta)
    }

    /// Looks for reservations only among `claims`.
    pub(super) fn for_claims<'a>(
        pool: &Pool,
        claims: impl IntoIterator<Item = &'a ObjectRef>,
        recorded: &Balancers,
        meta: Meta,
    ) -> Self {
        let mut forecast = Self { rooms: BTreeMap::new(), meta };
        for name in pool.balancers.keys() {
            forecast.open(pool, name, recorded.get(name));
        }
        let reservations = claims.into_iter().filter_map(|claim| pool.claims.get(claim)?.reservation.as_ref());
        let mut unanswered: Vec<_> = reservations.filter(|reservation| !reservation.granted).collect();
        unanswered.sort_by_key(|reservation| reservation.id);
        for reservation in unanswered {
            forecast.assume(pool, reservation);
        }
        forecast
    }

    /// As they will be once the listeners that nobody wants have gone too, unless their removal fails.
    pub(super) fn after_departures(pool: &Pool, recorded: &Balancers, meta: Meta) -> Self {
        let mut balancers = recorded.clone();
        for (name, balancer) in &mut balancers {
            let is_reserved = |claim: &ObjectRef| {
                pool.claims.get(claim).is_some_and(|known| known.reservations().any(|it| it.balancer == *name))
            };
            let withdrawn: Vec<_> = balancer.reservations.keys().filter(|claim| !is_reserved(claim)).cloned().collect();
            for claim in withdrawn {
                suppose(balancer, Command::Release(claim), meta);
            }
            for (key, listener) in balancer.clone().unsettled_listeners() {
                if !listener.is_live() && listener.failure.as_ref().is_none_or(Failure::is_running) {
                    let claim = listener.grant.owner.claim.clone();
                    let deleted = BalancerEvent::ListenerDeleted { claim, listener: key.clone() };
                    Batch::new(meta).run(Arc::make_mut(balancer), deleted, None);
                }
            }
        }
        Self::new(pool, &balancers, meta)
    }

    /// Sets room aside for the claim, if there is any.
    pub(super) fn keep_room_for(&mut self, pool: &Pool, claim: &PoolClaim) -> bool {
        let (offers, _) = self.offers(pool, claim);
        let has_bytes = |name: &Name| budget::has_room(&self.rooms[name].balancer, &claim.request);
        let Some(balancer) = offers.into_iter().map(|offer| offer.balancer).find(has_bytes) else { return false };
        let reservation = Reservation {
            balancer,
            id: self.meta.seq,
            request: claim.request.clone(),
            numbers: claim.numbers.clone(),
            granted: false,
        };
        self.assume(pool, &reservation);
        true
    }

    fn open(&mut self, pool: &Pool, name: &Name, recorded: Option<&Arc<Balancer>>) {
        let Some(own) = pool.balancers.get(name).filter(|own| own.retire.is_none()) else { return };
        let mut balancer = recorded.cloned().unwrap_or_else(|| Arc::new(Balancer::new(name.clone())));
        suppose(&mut balancer, Command::Configure(Arc::new(pool.balancer_spec(own))), self.meta);
        if !balancer.has_inventory {
            Arc::make_mut(&mut balancer).assume_inventory();
        }
        self.rooms.insert(name.clone(), Room { free: balancer.free_slots(), balancer });
    }

    pub(super) fn assume(&mut self, pool: &Pool, reservation: &Reservation) {
        if !self.rooms.contains_key(&reservation.balancer) {
            self.open(pool, &reservation.balancer, None);
        }
        let Some(room) = self.rooms.get_mut(&reservation.balancer) else { return };
        suppose(&mut room.balancer, reservation.to_command(), self.meta);
        room.free = room.balancer.free_slots();
    }

    pub(super) fn balancer(&self, name: &Name) -> Option<&Arc<Balancer>> {
        self.rooms.get(name).map(|room| &room.balancer)
    }

    /// Whether the claim would get every number that the pool has chosen for it.
    pub(super) fn keeps_numbers(&self, name: &Name, PoolClaim { request, numbers, .. }: &PoolClaim) -> bool {
        let plan = self.balancer(name).map(|balancer| balancer.plan(request, numbers));
        let keys = plan.and_then(|plan| plan.outcome.ok()).unwrap_or_default();
        request.ports.iter().zip(keys).all(|(port, key)| numbers.of(port).is_none_or(|chosen| chosen == key.port))
    }

    /// Why no balancer may be created for a claim that names an address and has no offer.
    pub(super) fn address_obstacle(&self, pool: &Pool, claim: &PoolClaim, context: &Context) -> Option<Reason> {
        let address = claim.request.placement.address.as_deref()?;
        let mut is_any_unknown = false;
        for name in pool.balancers.keys() {
            let recorded = context.recorded.balancer(name);
            let Some(balancer) = self.balancer(name).or(recorded.as_ref()) else { continue };
            if balancer.has_address(address) {
                return Some(match balancer.fits(&claim.request, &claim.numbers) {
                    Err(reason) if balancer.is_schedulable() => reason,
                    _ => Reason::Unschedulable,
                });
            }
            let is_on_its_way = recorded.as_ref().is_none_or(|recorded| {
                (recorded.handle.is_none() || !recorded.has_inventory) && !is_failing(recorded) && !recorded.gone
            });
            is_any_unknown |= is_on_its_way && balancer.expected_address().is_none();
        }
        if is_any_unknown {
            return Some(Reason::Surveying);
        }
        let can_get = pool.may_create() && (context.can_get_address)(&pool.new_balancer().spec, address);
        (!can_get).then_some(Reason::AddressUnavailable)
    }

    /// The balancers that could take the claim, and a port that keeps it off one that has room.
    pub(super) fn offers(&self, pool: &Pool, known: &PoolClaim) -> (Vec<Offer>, Option<Reason>) {
        let claim = &known.request.owner.claim;
        let mut offers = Vec::new();
        let mut obstacle = None;
        for (name, room) in self.rooms.iter().filter(|(_, room)| room.is_worth_trying(pool, known)) {
            let Room { balancer, free } = room;
            match balancer.fits(&known.request, &known.numbers) {
                Ok(()) => {
                    let returning = balancer.all_listeners_of(claim).next().is_some()
                        || balancer.cooling.values().any(|cooling| cooling.claim == *claim);
                    offers.push(Offer {
                        balancer: name.clone(),
                        free: *free,
                        returning,
                        failing: is_failing(balancer),
                    });
                }
                Err(Reason::BalancerFull { .. } | Reason::NoFreePort { .. }) => {}
                Err(reason) => obstacle = obstacle.or(Some(reason)),
            }
        }
        self.mark_last_home(&mut offers, claim);
        (offers, obstacle)
    }

    /// Once its cooldowns are over, a claim returns to where it released a number last.
    fn mark_last_home(&self, offers: &mut [Offer], claim: &ObjectRef) {
        if offers.iter().any(|offer| offer.returning) {
            return;
        }
        let left = |offer: &Offer| Some(self.balancer(&offer.balancer)?.released.of(claim).last()?.seq);
        let homes = offers.iter_mut().filter(|offer| !offer.failing).filter_map(|offer| Some((left(offer)?, offer)));
        if let Some((_, last)) = homes.max_by_key(|(left, _)| *left) {
            last.returning = true;
        }
    }

    /// Leaves the best offer, if the one that the pool prefers would give the claim a number that another has
    /// released, and some other would give it none or an older one.
    pub(super) fn spare_released_numbers(&self, pool: &Pool, known: &PoolClaim, offers: &mut Vec<Offer>) {
        let release =
            |offer: &Offer| self.balancer(&offer.balancer)?.newest_release_in_plan(&known.request, &known.numbers);
        if offers.len() < 2 {
            return;
        }
        let Some(preferred) = offers.iter().min_by_key(|offer| pool.preference(offer)) else { return };
        if preferred.returning || release(preferred).is_none() {
            return;
        }
        let best = offers.iter().min_by_key(|offer| (offer.failing, release(offer), pool.preference(offer)));
        if let Some(best) = best.filter(|best| *best != preferred) {
            *offers = vec![best.clone()];
        }
    }

    /// What keeps the claim off the balancers that have slots for it, if it is their numbers or a cordon.
    pub(super) fn shortage(&self, pool: &Pool, known: &PoolClaim) -> Option<Shortage> {
        let rules = &pool.spec.rules;
        let mut shortage = Shortage::default();
        for (name, Room { balancer, free }) in &self.rooms {
            let is_there_already = known.reservations().any(|reservation| reservation.balancer == *name);
            if is_there_already || (*free as usize) < known.request.ports.len() {
                continue;
            }
            match balancer.fits(&known.request, &known.numbers) {
                Ok(()) if !balancer.is_schedulable() => {
                    shortage.cordoned.get_or_insert_with(|| name.clone());
                }
                Err(Reason::NoFreePort { .. }) => {
                    shortage.range = Some((rules.from, rules.to));
                    shortage.has_cooling |= balancer.cooling.keys().any(|key| rules.allows(key.port));
                }
                _ => {}
            }
        }
        (shortage != Shortage::default()).then_some(shortage)
    }
}

impl Room {
    /// All that can be said against it without a search for numbers.
    fn is_worth_trying(&self, pool: &Pool, known: &PoolClaim) -> bool {
        let Self { balancer, free } = self;
        let request = &known.request;
        let claim = &request.owner.claim;
        let is_elsewhere = request.placement.address.as_deref().is_some_and(|address| !balancer.has_address(address));
        let is_there_already = known.reservations().any(|reservation| reservation.balancer == balancer.name);
        if is_elsewhere || is_there_already || !balancer.is_schedulable() {
            return false;
        }
        let may_need_no_slot = || {
            balancer.all_listeners_of(claim).next().is_some()
                || request.ports.iter().any(|port| port.route().is_some())
                || balancer.offers.contains_key(claim)
        };
        if (*free as usize) < request.ports.len() && !may_need_no_slot() {
            return false;
        }
        !pool.spec.per_namespace || balancer.claims().all(|other| other.namespace() == claim.namespace())
    }
}

fn is_failing(balancer: &Balancer) -> bool {
    balancer.failure.as_ref().is_some_and(|failure| !failure.is_running())
}

pub(super) fn suppose(balancer: &mut Arc<Balancer>, command: Command, meta: Meta) {
    for input in balancer.observe(command) {
        Batch::new(meta).run(Arc::make_mut(balancer), input, None);
    }
}
