//! The coordinator's comparison of what each of a claim's pools can give.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Context;
use super::common_numbers::{Candidates, search};
use super::forecast::Forecast;
use super::joint::{self, or};
use crate::model::pool::{Agreement, PoolClaim};
use crate::model::{
    Balancer, Batch, Meta, Name, Numbers, NumbersByPort, Pool, PoolEvent as E, Reason, Request, budget,
};

/// What the coordinator has found.
pub(super) struct Comparison {
    pub agreement: Agreement,
    /// What stood in the way of other numbers, each with its pool.
    pub passed_over: Vec<(Name, Reason)>,
}

impl Comparison {
    fn blocked_by(pool: &Name) -> Self {
        Self { agreement: Agreement::Blocked { pool: pool.clone() }, passed_over: Vec::new() }
    }
}

/// What one review knows of the other pools.
pub(super) struct Coordinator<'a> {
    context: &'a Context<'a>,
    followers: BTreeMap<Name, Follower>,
    meta: Meta,
}

/// Another pool as it is on disk, and as it will be once it has reserved all that was agreed so far.
struct Follower {
    recorded: Arc<Pool>,
    expected: Pool,
    forecast: Forecast,
}

/// One of a claim's pools.
struct Party<'a> {
    pool: &'a Pool,
    forecast: &'a Forecast,
    known: &'a PoolClaim,
}

impl<'a> Coordinator<'a> {
    pub(super) fn new(context: &'a Context<'a>, meta: Meta) -> Self {
        Self { context, followers: BTreeMap::new(), meta }
    }

    /// `None` until every pool has heard the claim's latest form.
    pub(super) fn compare_pools(&mut self, own: &Pool, forecast: &Forecast, known: &PoolClaim) -> Option<Comparison> {
        let request = &known.request;
        let claim = &request.owner.claim;
        for name in request.placement.pools.iter().filter(|name| **name != own.name) {
            self.open(name, own);
        }
        let mut parties = Vec::new();
        let mut blocker = None;
        for name in &request.placement.pools {
            if *name == own.name {
                parties.push(Party { pool: own, forecast, known });
            } else if let Some(Follower { recorded, expected, forecast }) = self.followers.get(name) {
                let recorded = recorded.claims.get(claim).filter(|its| its.request.has_same_ports(request))?;
                // Its own reason can be one that no search for numbers sees.
                let has_own_reason = recorded.waiting.as_ref().is_some_and(|reason| !reason.is_joint());
                if recorded.reservation.is_none() && has_own_reason {
                    blocker = blocker.or(Some(name));
                }
                parties.push(Party { pool: expected, forecast, known: expected.claims.get(claim)? });
            } else {
                blocker = blocker.or(Some(name));
            }
        }
        if let Some(pool) = blocker {
            return Some(Comparison::blocked_by(pool));
        }
        let fixed = joint::fixed_numbers(request, own, self.context.recorded);
        Some(agree(&parties, known.agreement.as_ref(), &fixed, self.context))
    }

    fn open(&mut self, name: &Name, own: &Pool) {
        if self.followers.contains_key(name) {
            return;
        }
        let Some(recorded) = self.context.recorded.pool(name) else { return };
        let forecast = Forecast::new(&recorded, &self.context.balancers_of(&recorded), self.meta);
        let mut follower = Follower { expected: Pool::clone(&recorded), recorded: recorded.clone(), forecast };
        for known in recorded.unsettled().filter_map(|key| recorded.claims.get(&key.claim)) {
            if known.reservation.is_none()
                && let Some(agreement) = joint::agreement(&known.request, own, self.context.recorded)
            {
                follower.expect(&known.request, &agreement, self.context, self.meta);
            }
        }
        self.followers.insert(name.clone(), follower);
    }

    /// Counts on the claim's other pools to follow the agreement, so that the next claim gets other numbers.
    pub(super) fn expect(&mut self, request: &Request, agreement: &Agreement) {
        for name in &request.placement.pools {
            if let Some(follower) = self.followers.get_mut(name) {
                follower.expect(request, agreement, self.context, self.meta);
            }
        }
    }
}

impl Follower {
    fn expect(&mut self, request: &Request, agreement: &Agreement, context: &Context, meta: Meta) {
        let Agreement::Reached { numbers, may_buy } = agreement else { return };
        let claim = &request.owner.claim;
        let Some(known) = self.expected.claims.get(claim).filter(|it| it.request.has_same_ports(request)) else {
            return;
        };
        let numbers = Numbers::Required(numbers.clone());
        let known = PoolClaim { numbers: numbers.clone(), ..PoolClaim::clone(known) };
        let (offers, _) = self.forecast.offers(&self.expected, &known);
        if offers.is_empty() && known.reservation.is_none() && !may_buy {
            return;
        }
        let obstacle = self.forecast.address_obstacle(&self.expected, &known, context);
        let batch = &mut Batch::new(meta);
        batch.run(&mut self.expected, E::NumbersChosen { claim: claim.clone(), numbers }, None);
        let choice = self.expected.choose(&known, &offers, obstacle.as_ref(), false);
        self.expected.carry_out(batch, claim.clone(), choice, known.revised);
        if let Some(reservation) = self.expected.claims.get(claim).and_then(|known| known.reservation.as_ref()) {
            self.forecast.assume(&self.expected, reservation);
        }
    }
}

/// Buying no balancer comes first, then keeping the `last` agreement, and then the numbers that a party has.
/// A party may still have those of the agreement before, and going back to them might never end.
fn agree(parties: &[Party], last: Option<&Agreement>, fixed: &NumbersByPort, context: &Context) -> Comparison {
    let mut earlier = Vec::new();
    if let Some(Agreement::Reached { numbers, .. }) = last {
        earlier.push(numbers);
    }
    earlier.extend(parties.iter().map(|party| party.known.numbers.by_port()));
    let mut attempts: Vec<_> = earlier.into_iter().map(|earlier| or(fixed.clone(), earlier.clone())).collect();
    attempts.push(fixed.clone());
    attempts.dedup();
    for may_buy in [false, true] {
        for given in &attempts {
            let given = Numbers::Required(given.clone());
            let candidates: Vec<_> = parties.iter().map(|party| party.candidates(&given, may_buy, context)).collect();
            if candidates.iter().all(|party| !party.balancers.is_empty())
                && let Some((numbers, passed_over)) = search(&candidates, &given)
            {
                return Comparison { agreement: Agreement::Reached { numbers, may_buy }, passed_over };
            }
        }
    }
    let fixed = Numbers::Required(fixed.clone());
    match parties.iter().find(|party| party.candidates(&fixed, true, context).balancers.is_empty()) {
        Some(party) => Comparison::blocked_by(&party.pool.name),
        None => Comparison { agreement: Agreement::NoneInCommon, passed_over: Vec::new() },
    }
}

impl Party<'_> {
    fn candidates(&self, given: &Numbers, may_buy: bool, context: &Context) -> Candidates<'_> {
        let known = PoolClaim { numbers: given.clone(), ..self.known.clone() };
        Candidates { request: &self.known.request, balancers: self.balancers_for(&known, may_buy, context) }
    }

    fn balancers_for(&self, known: &PoolClaim, may_buy: bool, context: &Context) -> Vec<Arc<Balancer>> {
        let Self { pool, forecast, .. } = self;
        let PoolClaim { request, numbers, .. } = known;
        if pool.check_limits(known).is_err() {
            return Vec::new();
        }
        if let Some(reservation) = &known.reservation
            && let name = &reservation.balancer
            && let Some(own) = forecast.balancer(name).cloned().or_else(|| context.recorded.balancer(name))
        {
            let plan = own.plan(request, numbers);
            if plan.outcome.is_ok() {
                return vec![own];
            } else if !plan.is_movable(request, numbers) {
                return Vec::new();
            }
        }
        if pool.spec.deleting {
            return Vec::new();
        }

        let (mut offers, _) = forecast.offers(pool, known);
        if known.reservation.is_some() && !may_buy {
            // A balancer that only the forecast has may never be bought.
            offers.retain(|offer| context.recorded.balancer(&offer.balancer).is_some());
        }
        offers.sort_by_key(|offer| pool.preference(offer));
        let mut balancers: Vec<_> =
            offers.iter().filter_map(|offer| forecast.balancer(&offer.balancer).cloned()).collect();
        balancers.retain(|balancer| balancer.is_empty() || budget::has_room(balancer, request));
        if may_buy && pool.may_create() && forecast.address_obstacle(pool, known, context).is_none() {
            let new = pool.new_balancer();
            if new.fits(request, numbers).is_ok() {
                balancers.push(Arc::new(new));
            }
        }
        balancers
    }
}
