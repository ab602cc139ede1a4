//! What a pool makes of its balancers' recorded state. Whatever it acts on becomes an input, so
//! its decisions can be run again without them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::decide::Choice;
use super::{Offer, Pool, PoolClaim, PoolEvent as E, Seat};
use crate::model::balancer::{Command, Standing};
use crate::model::{Balancer, Batch, Machine, Meta, Name, ObjectRef, Reason};

impl Pool {
    /// Ends reservations, places claims oldest first, and retires balancers.
    pub fn review(&mut self, batch: &mut Batch, recorded: impl Fn(&Name) -> Option<Arc<Balancer>>) {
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

        let mut forecast = None;
        for (_, _, claim) in &queue {
            let Some(known) = self.claims.get(claim).cloned() else { continue };
            let moving = known.seat.as_ref().is_some_and(|seat| must_move(claim, seat, &balancers));
            let (offers, obstacle) = match known.seat.is_none() || moving {
                true => {
                    forecast.get_or_insert_with(|| Forecast::new(self, &balancers, batch.meta)).offers(self, &known)
                }
                false => Default::default(),
            };
            if self.choose(&known, &offers, &obstacle, moving) != Choice::Nothing {
                batch.run(
                    self,
                    E::CapacitySeen { claim: claim.clone(), offers, obstacle, moving },
                    Some(known.revised),
                );
                let seat = self.claims.get(claim).and_then(|known| known.seat.as_ref());
                forecast.iter_mut().zip(seat).for_each(|(forecast, seat)| forecast.assume(self, seat));
            }
        }

        for (name, balancer) in
            balancers.iter().filter(|(_, balancer)| self.has_no_use_for(balancer)).collect::<Vec<_>>()
        {
            let unwanted = balancer.orders.remove;
            if self.retirement(name, unwanted).is_some() {
                batch.run(self, E::Emptied { balancer: name.clone(), unwanted }, Some(balancer.seq));
            }
        }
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
