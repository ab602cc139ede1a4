//! What a pool makes of its balancers' recorded state. Whatever it acts on becomes an input, so
//! its decisions can be run again without them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::accord::is_out_of_accord;
use super::placing::Placer;
use super::{Pool, PoolClaim, PoolEvent as E, Recall};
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

impl Pool {
    /// Ends reservations, places claims oldest first, and retires balancers.
    pub fn review(&mut self, batch: &mut Batch, recorded: impl Fn(&Name) -> Option<Arc<Balancer>>) {
        let pools = &BTreeMap::new();
        self.review_with(
            batch,
            &Outlook { recorded: &recorded, pools, can_get_address: &|_, _| false, is_patient: false },
            &mut Recall::default(),
        );
    }

    /// Returns whether any claim waits for listeners that are on their way out.
    pub(crate) fn review_with(&mut self, batch: &mut Batch, outlook: &Outlook, recall: &mut Recall) -> bool {
        let (balancers, first_entry) = (outlook.balancers_of(self), batch.entries.len());
        recall.follow(&balancers);
        let mut queue = self.claims_to_review(outlook, recall);
        for (_, _, claim) in &queue {
            self.hear_answer(batch, claim, &balancers);
        }
        let gone =
            self.members.iter().filter(|(name, member)| member.retire.is_some() && !balancers.contains_key(*name));
        for balancer in gone.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            queue.extend(self.unseat_all(batch, &balancer));
            batch.run(self, E::Removed { balancer }, None);
        }

        let claims: Vec<_> = queue.into_iter().map(|(_, _, claim)| claim).collect();
        let under_way = recall.under_way(self, &balancers, &claims);
        let is_waiting = Placer::new(outlook, &balancers, &claims, under_way).place_all(self, batch);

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
            recall.begin_standstill(self, claims);
        }
        is_waiting
    }

    /// Oldest first.
    fn claims_to_review(&self, outlook: &Outlook, recall: &mut Recall) -> BTreeSet<(Millis, Seq, ObjectRef)> {
        let known = |claim: &ObjectRef| self.claims.get(claim).map(Arc::as_ref);
        let mut queue: BTreeSet<_> = match recall.end_standstill() {
            Some(open) => {
                open.iter().filter_map(known).filter(|it| !it.is_settled()).map(PoolClaim::queue_key).collect()
            }
            None => self.unsettled.iter().cloned().collect(),
        };
        let at_odds = recall.joint_claims().filter_map(known).filter(|it| is_out_of_accord(self, it, outlook));
        queue.extend(recall.open_claims().filter_map(known).chain(at_odds).map(PoolClaim::queue_key));
        queue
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

pub(super) fn is_at_other_address(balancer: &Balancer, request: &Request) -> bool {
    request.address().is_some_and(|address| balancer.handle.is_some() && !balancer.has_address(address))
}
