//! What a pool makes of its balancers' recorded state. Whatever it acts on becomes an input, so
//! its decisions can be run again without them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::decide::Choice;
use super::forecast::Forecast;
use super::{Pool, PoolEvent as E, Seat};
use crate::model::balancer::Standing;
use crate::model::budget::{self, Budget};
use crate::model::{Balancer, Batch, Name, ObjectRef};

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
        // These are costly, so each is made only when a claim needs it.
        let (mut forecast, mut after_departures, mut budget) = (None, None, None);
        let mut is_waiting = false;
        for claim in claims {
            let Some(known) = self.claims.get(claim).cloned() else { continue };
            let moving = known.seat.as_ref().is_some_and(|seat| must_move(claim, seat, balancers));
            let (mut offers, obstacle) = match known.seat.is_none() || moving {
                true => forecast.get_or_insert_with(|| Forecast::new(self, balancers, batch.meta)).offers(self, &known),
                false => Default::default(),
            };
            if !offers.is_empty() {
                let (budget, size) =
                    (budget.get_or_insert_with(|| Budget::new(self, balancers)), budget::size_of(&known.asked));
                offers.retain(|offer| budget.allows_claim(&offer.balancer, size));
            }
            let choice = self.choose(&known, &offers, &obstacle, moving);
            if choice == Choice::Nothing {
                continue;
            }
            // An edit that its balancer has no bytes for is not admitted yet, unless it is leaving anyway.
            if let Some(seat) =
                known.seat.as_ref().filter(|seat| choice == Choice::Admit && seat.request != known.asked)
                && !balancers.get(&seat.balancer).is_some_and(|balancer| balancer.orders.drain)
                && !budget.get_or_insert_with(|| Budget::new(self, balancers)).allows_edit(&seat.balancer, &known.asked)
            {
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
                if let Some(budget) = budget.as_mut().filter(|_| !matches!(choice, Choice::Wait(_))) {
                    budget.promise(seat);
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
