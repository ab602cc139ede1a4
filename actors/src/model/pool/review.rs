//! What a pool makes of its balancers' recorded state. Whatever it acts on becomes an input, so
//! its decisions can be run again without them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::decide::Choice;
use super::{Offer, Pool, PoolClaim, PoolEvent as E, Seat};
use crate::model::balancer::{Answer, Command, Op, Outcome, Standing};
use crate::model::{Balancer, Batch, Machine, Meta, Name, ObjectRef, Reason};

impl Pool {
    /// Ends reservations, places claims oldest first, and retires balancers.
    pub fn review(&mut self, batch: &mut Batch, recorded: impl Fn(&Name) -> Option<Arc<Balancer>>) {
        self.review_patiently(batch, recorded, false);
    }

    /// If `is_patient`, no balancer is bought for a claim that will fit once the listeners that are
    /// on their way out have gone. Returns whether any claim waits for that.
    pub(crate) fn review_patiently(
        &mut self,
        batch: &mut Batch,
        recorded: impl Fn(&Name) -> Option<Arc<Balancer>>,
        is_patient: bool,
    ) -> bool {
        let balancers: BTreeMap<_, _> =
            self.members.keys().filter_map(|name| Some((name.clone(), recorded(name)?))).collect();
        let mut queue: BTreeSet<_> = self.unsettled.iter().cloned().collect();
        for balancer in balancers.values() {
            let open =
                balancer.tenancies.iter().filter(|(_, t)| balancer.orders.drain || t.standing != Standing::Granted);
            queue.extend(open.filter_map(|(claim, _)| Some(self.claims.get(claim)?.queue_key())));
        }
        for (_, _, claim) in &queue {
            self.hear_answer(batch, claim, &balancers);
        }
        let gone =
            self.members.iter().filter(|(name, member)| member.retire.is_some() && !balancers.contains_key(*name));
        for balancer in gone.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            batch.run(self, E::Removed { balancer }, None);
        }

        let claims = queue.iter().map(|(_, _, claim)| claim);
        let is_waiting = self.place_claims(batch, claims, &balancers, is_patient);

        for (name, balancer) in
            balancers.iter().filter(|(_, balancer)| self.has_no_use_for(balancer)).collect::<Vec<_>>()
        {
            let unwanted = balancer.orders.remove;
            if self.retirement(name, unwanted).is_some() {
                batch.run(self, E::Emptied { balancer: name.clone(), unwanted }, Some(balancer.seq));
            }
        }
        is_waiting
    }

    fn place_claims<'a>(
        &mut self,
        batch: &mut Batch,
        claims: impl Iterator<Item = &'a ObjectRef>,
        balancers: &BTreeMap<Name, Arc<Balancer>>,
        is_patient: bool,
    ) -> bool {
        // Both are costly, so each is made only when a claim needs it.
        let (mut forecast, mut after_departures) = (None, None);
        let mut is_waiting = false;
        for claim in claims {
            let Some(known) = self.claims.get(claim).cloned() else { continue };
            let moving = known.seat.as_ref().is_some_and(|seat| must_move(claim, seat, balancers));
            let (offers, obstacle) = match known.seat.is_none() || moving {
                true => forecast.get_or_insert_with(|| Forecast::new(self, balancers, batch.meta)).offers(self, &known),
                false => Default::default(),
            };
            let choice = self.choose(&known, &offers, &obstacle, moving);
            if choice == Choice::Nothing {
                continue;
            }
            if choice == Choice::Create && is_patient {
                let later =
                    after_departures.get_or_insert_with(|| Forecast::after_departures(self, balancers, batch.meta));
                if later.keep_room_for(self, &known) {
                    is_waiting = true;
                    continue;
                }
            }
            batch.run(self, E::CapacitySeen { claim: claim.clone(), offers, obstacle, moving }, Some(known.revised));
            if let Some(seat) = self.claims.get(claim).and_then(|known| known.seat.as_ref()) {
                for forecast in forecast.iter_mut().chain(&mut after_departures) {
                    forecast.assume(self, seat);
                }
            }
        }
        is_waiting
    }

    /// A cooling port keeps a balancer, so that its owner can come back, unless nobody can.
    fn has_no_use_for(&self, balancer: &Balancer) -> bool {
        let is_closed = self.spec.deleting || balancer.orders.remove || balancer.spec.delisted;
        balancer.is_empty() || is_closed && balancer.tenancies.is_empty() && balancer.listeners.is_empty()
    }

    fn hear_answer(&mut self, batch: &mut Batch, claim: &ObjectRef, balancers: &BTreeMap<Name, Arc<Balancer>>) {
        // A refused move puts the claim back in its old seat, which may have an answer of its own.
        while let Some(seat) = self.claims.get(claim).and_then(|known| known.seat.clone()) {
            let tenancy = balancers.get(&seat.balancer).and_then(|balancer| balancer.tenancies.get(claim));
            let Some(tenancy) = tenancy.filter(|t| t.ticket == seat.ticket && t.request == seat.request) else {
                return;
            };
            let refusal = match &tenancy.standing {
                Standing::Refused(reason) => Some(reason.clone()),
                _ if seat.granted => return,
                Standing::Granted => None,
                // It was granted, and then edited before the pool heard.
                _ if balancers[&seat.balancer].listeners_of(claim).next().is_some() => None,
                _ => return,
            };
            batch.run(
                self,
                E::Answered { claim: claim.clone(), balancer: seat.balancer, refusal },
                Some(tenancy.decided),
            );
        }
    }
}

fn must_move(claim: &ObjectRef, seat: &Seat, balancers: &BTreeMap<Name, Arc<Balancer>>) -> bool {
    let Some(balancer) = balancers.get(&seat.balancer) else { return false };
    let tenancy = balancer.tenancies.get(claim).filter(|t| t.ticket == seat.ticket && t.request == seat.request);
    tenancy.is_some_and(|t| balancer.orders.drain || matches!(t.standing, Standing::Waiting { movable: true, .. }))
}

/// The balancers as they will be once every reservation has reached them.
struct Forecast {
    rooms: BTreeMap<Name, Room>,
    meta: Meta,
}

struct Room {
    balancer: Arc<Balancer>,
    free: u32,
}

impl Forecast {
    fn new(pool: &Pool, recorded: &BTreeMap<Name, Arc<Balancer>>, meta: Meta) -> Self {
        let mut forecast = Self { rooms: BTreeMap::new(), meta };
        for name in pool.members.keys() {
            forecast.open(pool, name, recorded.get(name));
        }
        let claims = pool.unsettled.iter().filter_map(|(_, _, claim)| pool.claims.get(claim));
        let mut seats: Vec<_> = claims.filter_map(|claim| claim.seat.as_ref()).filter(|seat| !seat.granted).collect();
        seats.sort_by_key(|seat| seat.ticket);
        seats.into_iter().for_each(|seat| forecast.assume(pool, seat));
        forecast
    }

    /// As they will be once the listeners that nobody wants have gone too, unless their removal fails.
    fn after_departures(pool: &Pool, recorded: &BTreeMap<Name, Arc<Balancer>>, meta: Meta) -> Self {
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
    fn keep_room_for(&mut self, pool: &Pool, claim: &PoolClaim) -> bool {
        let Some(Offer { balancer, .. }) = self.offers(pool, claim).0.into_iter().next() else { return false };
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

    fn assume(&mut self, pool: &Pool, seat: &Seat) {
        if !self.rooms.contains_key(&seat.balancer) {
            self.open(pool, &seat.balancer, None);
        }
        let Some(room) = self.rooms.get_mut(&seat.balancer) else { return };
        suppose(&mut room.balancer, Command::Assign { request: seat.request.clone(), ticket: seat.ticket }, self.meta);
        room.free = room.balancer.free_slots();
    }

    fn offers(&self, pool: &Pool, claim: &PoolClaim) -> (Vec<Offer>, Option<Reason>) {
        let (request, key) = (&claim.asked, &claim.asked.owner.claim);
        let has_routes = request.ports.iter().any(|ask| ask.route().is_some());
        let (mut offers, mut obstacle) = (Vec::new(), None);
        for (name, Room { balancer, free }) in &self.rooms {
            if !balancer.is_schedulable() || claim.seats().any(|seat| seat.balancer == *name) {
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
                    let failing = balancer.trouble.as_ref().is_some_and(|trouble| !trouble.running);
                    offers.push(Offer { balancer: name.clone(), free: *free, returning, failing });
                }
                Err(Reason::BalancerFull { .. } | Reason::NoFreePort { .. }) => {}
                Err(reason) => obstacle = obstacle.or(Some(reason)),
            }
        }
        (offers, obstacle)
    }
}

fn suppose(balancer: &mut Arc<Balancer>, command: Command, meta: Meta) {
    if let Some(input) = balancer.observe(command) {
        Batch::new(meta).run(Arc::make_mut(balancer), input, None);
    }
}
