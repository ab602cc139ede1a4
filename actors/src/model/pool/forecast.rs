//! What a pool expects of its balancers, worked out with their own rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Offer, Outlook, Pool, PoolClaim, Seat};
use crate::model::balancer::{Answer, Command, Op, Outcome, Standing};
use crate::model::{Balancer, Batch, Machine, Meta, Name, ObjectRef, Reason, Request, budget};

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
    pub(super) fn new(pool: &Pool, recorded: &BTreeMap<Name, Arc<Balancer>>, meta: Meta) -> Self {
        Self::for_claims(pool, pool.unsettled.iter().map(|(_, _, claim)| claim), recorded, meta)
    }

    /// Looks for reservations only among `claims`.
    pub(super) fn for_claims<'a>(
        pool: &Pool,
        claims: impl IntoIterator<Item = &'a ObjectRef>,
        recorded: &BTreeMap<Name, Arc<Balancer>>,
        meta: Meta,
    ) -> Self {
        let mut forecast = Self { rooms: BTreeMap::new(), meta };
        for name in pool.members.keys() {
            forecast.open(pool, name, recorded.get(name));
        }
        let claims = claims.into_iter().filter_map(|claim| pool.claims.get(claim));
        let mut seats: Vec<_> = claims.filter_map(|claim| claim.seat.as_ref()).filter(|seat| !seat.granted).collect();
        seats.sort_by_key(|seat| seat.ticket);
        seats.into_iter().for_each(|seat| forecast.assume(pool, seat));
        forecast
    }

    /// As they will be once the listeners that nobody wants have gone too, unless their removal fails.
    pub(super) fn after_departures(pool: &Pool, recorded: &BTreeMap<Name, Arc<Balancer>>, meta: Meta) -> Self {
        let mut balancers = recorded.clone();
        for (name, balancer) in &mut balancers {
            let has_seat = |claim: &ObjectRef| {
                pool.claims.get(claim).is_some_and(|known| known.seats().any(|seat| seat.balancer == *name))
            };
            let withdrawn: Vec<_> = balancer.tenancies.keys().filter(|claim| !has_seat(claim)).cloned().collect();
            for claim in withdrawn {
                suppose(balancer, Command::Release(claim), meta);
            }
            let released = balancer.listeners.iter().filter(|(_, held)| !held.is_live());
            let leaving = released.filter(|(_, held)| held.trouble.as_ref().is_none_or(|trouble| trouble.running));
            for op in leaving.map(|(key, _)| Op::DeleteListener(key.clone())).collect::<Vec<_>>() {
                let outcome = Outcome::Done(Answer::default());
                suppose(balancer, Command::Report { op, as_of: meta.seq, attempts: 1, outcome }, meta);
            }
        }
        Self::new(pool, &balancers, meta)
    }

    /// Sets room aside for the claim, if there is any.
    pub(super) fn keep_room_for(&mut self, pool: &Pool, claim: &PoolClaim) -> bool {
        let mut balancers = self.offers(pool, claim).0.into_iter().map(|offer| offer.balancer);
        let has_bytes = |name: &Name| budget::has_room(&self.rooms[name].balancer, &claim.asked);
        let Some(balancer) = balancers.find(has_bytes) else { return false };
        self.assume(pool, &Seat { balancer, ticket: self.meta.seq, request: claim.asked.clone(), granted: false });
        true
    }

    fn open(&mut self, pool: &Pool, name: &Name, recorded: Option<&Arc<Balancer>>) {
        let Some(member) = pool.members.get(name).filter(|member| member.retire.is_none()) else { return };
        let mut balancer = recorded.cloned().unwrap_or_else(|| Arc::new(Balancer::new(name.clone())));
        suppose(&mut balancer, Command::Configure(Arc::new(pool.balancer_spec(member))), self.meta);
        if !balancer.surveyed {
            // Until it has been listed, it counts as having no foreign listeners.
            let balancer = Arc::make_mut(&mut balancer);
            balancer.surveyed = true;
            balancer.tenancies.retain(|_, tenancy| tenancy.standing == Standing::Granted);
        }
        self.rooms.insert(name.clone(), Room { free: balancer.free_slots(), balancer });
    }

    pub(super) fn assume(&mut self, pool: &Pool, seat: &Seat) {
        if !self.rooms.contains_key(&seat.balancer) {
            self.open(pool, &seat.balancer, None);
        }
        let Some(room) = self.rooms.get_mut(&seat.balancer) else { return };
        suppose(&mut room.balancer, Command::Assign { request: seat.request.clone(), ticket: seat.ticket }, self.meta);
        room.free = room.balancer.free_slots();
    }

    pub(super) fn balancer(&self, name: &Name) -> Option<&Arc<Balancer>> {
        self.rooms.get(name).map(|room| &room.balancer)
    }

    /// Whether the request would get every number that is noted on it.
    pub(super) fn keeps_numbers(&self, name: &Name, request: &Request) -> bool {
        let keys = self.balancer(name).and_then(|balancer| balancer.plan(request).outcome.ok()).unwrap_or_default();
        request.numbers().into_iter().zip(keys).all(|(noted, key)| noted.is_none_or(|noted| noted == key.port))
    }

    /// Why no balancer may be created for a request that names an address and has no offer.
    pub(super) fn address_obstacle(&self, pool: &Pool, request: &Request, outlook: &Outlook) -> Option<Reason> {
        let address = request.address()?;
        let mut is_any_unknown = false;
        for name in pool.members.keys() {
            let recorded = (outlook.recorded)(name);
            let Some(balancer) = self.balancer(name).or(recorded.as_ref()) else { continue };
            if balancer.has_address(address) {
                let refusal = balancer.fits(request).err().filter(|_| balancer.is_schedulable());
                return Some(refusal.unwrap_or(Reason::Unschedulable));
            }
            let is_on_its_way = recorded.as_ref().is_none_or(|recorded| {
                (recorded.handle.is_none() || !recorded.surveyed) && !is_failing(recorded) && !recorded.gone
            });
            is_any_unknown |= is_on_its_way && balancer.expected_address().is_none();
        }
        if is_any_unknown {
            return Some(Reason::Surveying);
        }
        let can_get = pool.may_create() && (outlook.can_get_address)(&pool.new_balancer().spec, address);
        (!can_get).then_some(Reason::NO_SUCH_ADDRESS)
    }

    pub(super) fn offers(&self, pool: &Pool, claim: &PoolClaim) -> (Vec<Offer>, Option<Reason>) {
        let (request, key) = (&claim.asked, &claim.asked.owner.claim);
        let has_routes = request.ports.iter().any(|ask| ask.route().is_some());
        let (mut offers, mut obstacle) = (Vec::new(), None);
        for (name, Room { balancer, free }) in &self.rooms {
            let is_elsewhere = request.address().is_some_and(|address| !balancer.has_address(address));
            if is_elsewhere || !balancer.is_schedulable() || claim.seats().any(|seat| seat.balancer == *name) {
                continue;
            }
            let own_listeners = balancer.listeners.values().any(|listener| listener.grant.owner.claim == *key);
            let returning = own_listeners || balancer.cooling.values().any(|cooling| cooling.claim == *key);
            let needs_no_slot = own_listeners || has_routes || balancer.legacies.contains_key(key);
            let may_have_room = *free as usize >= request.ports.len() || needs_no_slot;
            let is_shared = || balancer.claims().any(|other| other.namespace() != key.namespace());
            if !may_have_room || pool.spec.per_namespace && is_shared() {
                continue;
            }
            match balancer.fits(request) {
                Ok(()) => {
                    let failing = is_failing(balancer);
                    offers.push(Offer { balancer: name.clone(), free: *free, returning, failing });
                }
                Err(Reason::BalancerFull { .. } | Reason::NoFreePort { .. }) => {}
                Err(reason) => obstacle = obstacle.or(Some(reason)),
            }
        }
        (offers, obstacle)
    }
}

fn is_failing(balancer: &Balancer) -> bool {
    balancer.trouble.as_ref().is_some_and(|trouble| !trouble.running)
}

fn suppose(balancer: &mut Arc<Balancer>, command: Command, meta: Meta) {
    if let Some(input) = balancer.observe(command) {
        Batch::new(meta).run(Arc::make_mut(balancer), input, None);
    }
}
