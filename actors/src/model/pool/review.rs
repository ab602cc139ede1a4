//! What a pool makes of its balancers' recorded state. Whatever it acts on becomes an input, so
//! its decisions can be run again without them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::accord::out_of_accord;
use super::placing::Placer;
use super::{Pool, PoolClaim, PoolEvent as E};
use crate::model::balancer::{Spec, Standing};
use crate::model::{Balancer, Batch, Entry, Event, Millis, Name, ObjectRef, Reason, Request, Seq};

/// What a review can see besides its own pool.
pub(crate) struct Outlook<'a> {
    /// A balancer of any pool, as it is on disk.
    pub recorded: &'a dyn Fn(&Name) -> Option<Arc<Balancer>>,
    /// Every pool, as of its last turn.
    pub pools: &'a BTreeMap<Name, Arc<Pool>>,
    pub can_get_address: &'a dyn Fn(&Spec, &str) -> bool,
    /// Whether a claim waits for listeners that are on their way out, before a balancer is bought for it.
    pub is_patient: bool,
}

impl Outlook<'_> {
    pub(super) fn balancers_of(&self, pool: &Pool) -> BTreeMap<Name, Arc<Balancer>> {
        pool.members.keys().filter_map(|name| Some((name.clone(), (self.recorded)(name)?))).collect()
    }
}

/// A review that left every claim where it was. While the same pool has the same balancers, another
/// would tell the claims that waited then just what it told them before.
pub(crate) struct Standstill {
    balancers: Vec<(Name, Seq)>,
    /// The claims that it does not speak for.
    open: BTreeSet<ObjectRef>,
}

impl Standstill {
    /// Whether it holds after `event`, which is about to be applied to `pool`. That event's claim is open again.
    pub(crate) fn outlasts(&mut self, event: &E, pool: &Pool) -> bool {
        let is_seatless = |claim| pool.claims.get(claim).is_none_or(|known| known.seats().next().is_none());
        self.open.extend(event.claim().cloned());
        matches!(event, E::Asked { .. } | E::Withdrawn { .. } | E::CapacitySeen { .. } | E::Waiting { .. })
            && event.claim().is_some_and(is_seatless)
    }

    /// An address or a further pool makes a claim depend on more than this pool's balancers.
    fn covers(known: &PoolClaim) -> bool {
        known.waiting.is_some()
            && known.seats().next().is_none()
            && !known.asked.is_joint()
            && known.asked.address().is_none()
    }
}

impl Pool {
    /// Ends reservations, places claims oldest first, and retires balancers.
    pub fn review(&mut self, batch: &mut Batch, recorded: impl Fn(&Name) -> Option<Arc<Balancer>>) {
        let pools = &BTreeMap::new();
        self.review_with(
            batch,
            &Outlook { recorded: &recorded, pools, can_get_address: &|_, _| false, is_patient: false },
            &mut None,
        );
    }

    /// Returns whether any claim waits for listeners that are on their way out.
    pub(crate) fn review_with(
        &mut self,
        batch: &mut Batch,
        outlook: &Outlook,
        standstill: &mut Option<Standstill>,
    ) -> bool {
        let (balancers, first_entry) = (outlook.balancers_of(self), batch.entries.len());
        let versions: Vec<_> = balancers.iter().map(|(name, balancer)| (name.clone(), balancer.seq)).collect();
        let mut queue: BTreeSet<_> = match standstill.take().filter(|last| last.balancers == versions) {
            Some(last) => {
                let open = last.open.iter().filter_map(|claim| self.claims.get(claim));
                open.filter(|known| !known.is_settled()).map(|known| known.queue_key()).collect()
            }
            None => self.unsettled.iter().cloned().collect(),
        };
        for claim in balancers.values().flat_map(|balancer| open_claims(balancer)) {
            queue.extend(self.claims.get(claim).map(|known| known.queue_key()));
        }
        queue.extend(out_of_accord(self, &balancers, outlook).map(PoolClaim::queue_key));
        for (_, _, claim) in &queue {
            self.hear_answer(batch, claim, &balancers);
        }
        let gone =
            self.members.iter().filter(|(name, member)| member.retire.is_some() && !balancers.contains_key(*name));
        for balancer in gone.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            queue.extend(self.unseat_all(batch, &balancer));
            batch.run(self, E::Removed { balancer }, None);
        }

        let mut claims: Vec<_> = queue.into_iter().map(|(_, _, claim)| claim).collect();
        let is_waiting = Placer::new(outlook, &balancers, &claims).place_all(self, batch);

        for (name, balancer) in
            balancers.iter().filter(|(_, balancer)| self.has_no_use_for(balancer)).collect::<Vec<_>>()
        {
            let unwanted = balancer.orders.remove;
            if self.retirement(name, unwanted).is_some() {
                batch.run(self, E::Emptied { balancer: name.clone(), unwanted }, Some(balancer.seq));
            }
        }
        let only_waits =
            |entry: &Entry| matches!(entry.event, Event::Pool(_, E::CapacitySeen { .. } | E::Waiting { .. }));
        if !is_waiting && batch.entries[first_entry..].iter().all(only_waits) {
            claims.retain(|claim| self.claims.get(claim).is_some_and(|known| !Standstill::covers(known)));
            *standstill = Some(Standstill { balancers: versions, open: claims.into_iter().collect() });
        }
        is_waiting
    }

    /// After a recovery from a stale outline, a retiring balancer can still have claims, and may close
    /// before its refusal is heard. Returns those claims, which need a new place.
    fn unseat_all(&mut self, batch: &mut Batch, balancer: &Name) -> Vec<(Millis, Seq, ObjectRef)> {
        let is_there = |known: &&Arc<PoolClaim>| known.seat.as_ref().is_some_and(|seat| seat.balancer == *balancer);
        let seated: Vec<_> = self.claims.values().filter(is_there).map(|known| known.queue_key()).collect();
        for (_, _, claim) in &seated {
            let (claim, balancer) = (claim.clone(), balancer.clone());
            batch.run(self, E::Answered { claim, balancer, refusal: Some(Reason::Unschedulable) }, None);
        }
        seated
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

/// The claims on a balancer that may yet have to move, or give up their place.
fn open_claims(balancer: &Balancer) -> impl Iterator<Item = &ObjectRef> {
    let tenancies = balancer.tenancies.iter().filter(|(_, tenancy)| {
        balancer.orders.drain
            || tenancy.standing != Standing::Granted
            || is_at_other_address(balancer, &tenancy.request)
    });
    let grants = balancer.listeners.values().map(|held| &held.grant);
    let unopened = grants.filter(|grant| grant.serving.is_none() && grant.ask.is_joint());
    tenancies.map(|(claim, _)| claim).chain(unopened.map(|grant| &grant.owner.claim))
}

pub(super) fn is_at_other_address(balancer: &Balancer, request: &Request) -> bool {
    request.address().is_some_and(|address| balancer.handle.is_some() && !balancer.has_address(address))
}
