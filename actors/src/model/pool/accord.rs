//! The same numbers in several pools, in all of them or in none.
//!
//! Each of a claim's pools works out, from the state of them all, which numbers every one can give.
//! It notes those on its own copy of the claim, and reserves them. No listener is created until all
//! have granted. So if one fails after all, the others can give back places that no client knows of.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::forecast::Forecast;
use super::{Outlook, Pool, PoolClaim, PoolEvent as E};
use crate::model::allocate::{Wanted, allocate};
use crate::model::terms::Numbers;
use crate::model::{Balancer, Batch, ListenerKey, Meta, Name, ObjectRef, PortAsk, PortRules, Reason, Request, Seen};

pub(super) enum Accord {
    Reached(Numbers),
    /// `numbers` are those that clients may know. `has_served`: they may know some in this pool.
    Blocked {
        numbers: Numbers,
        has_served: bool,
    },
}

/// The other pools, as they will be once they have followed every reservation made so far.
#[derive(Default)]
pub(super) struct Peers(BTreeMap<Name, (Pool, Forecast)>);

/// One of a claim's pools.
struct Party<'a> {
    pool: &'a Pool,
    forecast: &'a Forecast,
    known: &'a PoolClaim,
}

impl Peers {
    /// `None` until every pool has heard the claim's latest form.
    pub(super) fn accord(
        &mut self,
        own: &Pool,
        forecast: &Forecast,
        known: &PoolClaim,
        outlook: &Outlook,
        meta: Meta,
    ) -> Option<Accord> {
        let (request, us) = (&known.asked, Party { pool: own, forecast, known });
        for name in request.pools().filter(|name| **name != *own.name) {
            self.open(name, own, outlook, meta);
        }
        let (mut parties, mut is_blocked) = (Vec::new(), false);
        for name in request.pools() {
            if *name == *own.name {
                parties.push(Party { ..us });
            } else if let Some((pool, forecast)) = self.0.get(name) {
                let known = pool.claims.get(&request.owner.claim).filter(|its| is_alike(&its.asked, request))?;
                // Its own trouble can be one that no search for numbers sees, such as a lack of bytes.
                is_blocked |=
                    known.seat.is_none() && known.waiting.as_ref().is_some_and(|why| *why != Reason::NO_COMMON_NUMBER);
                parties.push(Party { pool, forecast, known });
            } else {
                is_blocked = true;
            }
        }

        let served = parties.iter().map(|party| party.served(outlook)).reduce(or).unwrap_or_default();
        let is_allowed = |(number, ask): (Option<u16>, &PortAsk)| {
            number.filter(|number| ask.exact.is_none_or(|exact| exact == *number))
        };
        let fixed: Numbers = served.into_iter().zip(&request.ports).map(is_allowed).collect();
        if let Some(numbers) = (!is_blocked).then(|| agree(&parties, &fixed, outlook)).flatten() {
            return Some(Accord::Reached(numbers));
        }
        // A port that serves here takes no other number until every pool can give that.
        let ours = us.served(outlook);
        let has_served = ours.iter().any(Option::is_some);
        let numbers = fixed.into_iter().zip(ours).map(|(fixed, ours)| fixed.filter(|_| !has_served || ours == fixed));
        Some(Accord::Blocked { numbers: numbers.collect(), has_served })
    }

    fn open(&mut self, name: &str, own: &Pool, outlook: &Outlook, meta: Meta) {
        let Some(pool) = outlook.pools.get(name).filter(|_| !self.0.contains_key(name)) else { return };
        let mut peer = (Pool::clone(pool), Forecast::new(pool, &outlook.balancers_of(pool), meta));
        for (_, _, claim) in &pool.unsettled {
            let Some(known) = pool.claims.get(claim).filter(|known| known.seat.is_none()) else { continue };
            let others = known.asked.pools().filter_map(|name| match *name == *own.name {
                true => Some(own),
                false => outlook.pools.get(name).map(Arc::as_ref),
            });
            if let Some(seat) = others.filter_map(|other| other.claims.get(claim)?.seat.as_ref()).next() {
                suppose(&mut peer, &seat.request, outlook, meta);
            }
        }
        self.0.insert(pool.name.clone(), peer);
    }

    /// Has the claim's other pools set its numbers aside too.
    pub(super) fn follow(&mut self, reserved: &Request, outlook: &Outlook, meta: Meta) {
        for name in reserved.pools() {
            self.0.get_mut(name).into_iter().for_each(|peer| suppose(peer, reserved, outlook, meta));
        }
    }
}

/// Places a claim in a copy of a pool, on the numbers that it has `elsewhere`.
fn suppose((pool, forecast): &mut (Pool, Forecast), elsewhere: &Request, outlook: &Outlook, meta: Meta) {
    let (claim, batch) = (&elsewhere.owner.claim, &mut Batch::new(meta));
    let Some(known) = pool.claims.get(claim).filter(|known| is_alike(&known.asked, elsewhere)) else { return };
    let known = PoolClaim { asked: known.asked.with_numbers(&elsewhere.numbers()), ..PoolClaim::clone(known) };
    let (offers, _) = forecast.offers(pool, &known);
    let obstacle = forecast.address_obstacle(pool, &known.asked, outlook);
    batch.run(pool, E::Asked { request: known.asked, seen: Seen::default() }, None);
    batch.run(pool, E::CapacitySeen { claim: claim.clone(), offers, obstacle, moving: false }, None);
    if let Some(seat) = pool.claims.get(claim).and_then(|known| known.seat.as_ref()) {
        forecast.assume(pool, seat);
    }
}

/// Whether two pools have the same form of a claim. Its settings and address are each pool's own.
fn is_alike(a: &Request, b: &Request) -> bool {
    let ports = |request: &'_ Request| -> Vec<_> {
        request.ports.iter().map(|ask| (ask.name.clone(), ask.wanted.clone(), ask.exact, ask.run)).collect()
    };
    a.pools().eq(b.pools()) && ports(a) == ports(b)
}

fn or(first: Numbers, second: Numbers) -> Numbers {
    first.into_iter().zip(second).map(|(first, second)| first.or(second)).collect()
}

/// Numbers that every party can give. Buying no balancer comes first, and then keeping earlier choices.
fn agree(parties: &[Party], fixed: &Numbers, outlook: &Outlook) -> Option<Numbers> {
    let mut attempts: Vec<_> = parties.iter().map(|party| or(fixed.clone(), party.known.asked.numbers())).collect();
    attempts.push(fixed.clone());
    attempts.dedup();
    [false, true].into_iter().find_map(|may_buy| {
        attempts.iter().find_map(|given| {
            let choices: Vec<_> = parties.iter().map(|party| party.choices(given, may_buy, outlook)).collect();
            choices.iter().all(|(_, balancers)| !balancers.is_empty()).then(|| search(&choices, &[]))?
        })
    })
}

/// A party's request, and the balancers that could take it, the best first.
type Choices = (Arc<Request>, Vec<Arc<Balancer>>);

/// Picks a balancer of each party that is left, so that all have numbers in common with those `picked`.
fn search(left: &[Choices], picked: &[(&Request, &Balancer)]) -> Option<Numbers> {
    let ((request, balancers), left) = left.split_first()?;
    balancers.iter().find_map(|balancer| {
        let picked = [picked, &[(request, balancer)]].concat();
        let numbers = common_numbers(&picked)?;
        if left.is_empty() { Some(numbers) } else { search(left, &picked) }
    })
}

/// Each balancer is known to take the numbers that are required, so only the others are chosen.
fn common_numbers(picked: &[(&Request, &Balancer)]) -> Option<Numbers> {
    let mut rules = PortRules::default();
    for (_, balancer) in picked {
        let own = &balancer.spec.rules;
        (rules.from, rules.to) = (rules.from.max(own.from), rules.to.min(own.to));
        rules.blocked.extend(&own.blocked);
    }
    let former = picked.iter().map(|(request, balancer)| balancer.former(request)).reduce(or)?;
    let asks = picked.first()?.0.ports.iter().zip(former);
    let wanted: Vec<_> = asks.map(|(ask, former)| Wanted { ask, kept: ask.required(), former }).collect();
    let obstacle = |key: &ListenerKey| picked.iter().find_map(|(request, balancer)| balancer.obstacle(request, key));
    Some(allocate(&wanted, &rules, obstacle, |_| false).ok()?.into_iter().map(Some).collect())
}

impl Party<'_> {
    fn served(&self, outlook: &Outlook) -> Numbers {
        let request = &self.known.asked;
        let balancers = self.known.seats().filter_map(|seat| (outlook.recorded)(&seat.balancer));
        balancers.map(|balancer| balancer.served(request)).fold(vec![None; request.ports.len()], or)
    }

    fn choices(&self, given: &Numbers, may_buy: bool, outlook: &Outlook) -> Choices {
        let known = PoolClaim { asked: self.known.asked.with_numbers(given), ..self.known.clone() };
        let balancers = self.balancers_for(&known, may_buy, outlook);
        (known.asked, balancers)
    }

    fn balancers_for(&self, known: &PoolClaim, may_buy: bool, outlook: &Outlook) -> Vec<Arc<Balancer>> {
        let (Self { pool, forecast, .. }, request) = (self, &known.asked);
        if pool.check_limits(known).is_err() {
            return Vec::new();
        }
        let seat = known.seat.as_ref().map(|seat| &seat.balancer);
        if let Some(own) = seat.and_then(|name| forecast.balancer(name).cloned().or_else(|| (outlook.recorded)(name))) {
            let plan = own.plan(request);
            if plan.outcome.is_ok() {
                return vec![own];
            } else if !plan.is_movable(request) {
                return Vec::new();
            }
        }
        if pool.spec.deleting {
            return Vec::new();
        }
        let (mut offers, _) = forecast.offers(pool, known);
        // A balancer that only this forecast has may never be bought, and each pool would wait for the other to move.
        offers.retain(|offer| seat.is_none() || may_buy || (outlook.recorded)(&offer.balancer).is_some());
        offers.sort_by_key(|offer| pool.preference(offer));
        let mut balancers: Vec<_> =
            offers.iter().filter_map(|offer| forecast.balancer(&offer.balancer).cloned()).collect();
        if may_buy && pool.may_create() && forecast.address_obstacle(pool, request, outlook).is_none() {
            balancers.extend(Some(Arc::new(pool.new_balancer())).filter(|new| new.fits(request).is_ok()));
        }
        balancers
    }
}

/// Whether another pool has noted other numbers for a placed claim. That happens when a listener opens
/// between two pools' decisions, so that each took another number for the one that clients know.
pub(super) fn is_out_of_accord(own: &Pool, known: &PoolClaim, outlook: &Outlook) -> bool {
    let others = known.asked.pools().filter(|name| **name != *own.name);
    let mut theirs = others.filter_map(|name| outlook.pools.get(name)?.claims.get(&known.asked.owner.claim));
    theirs.any(|its| its.asked.numbers() != known.asked.numbers())
}

pub(super) fn has_seat_elsewhere(own: &Pool, claim: &ObjectRef, outlook: &Outlook) -> bool {
    let names = own.claims.get(claim).into_iter().flat_map(|known| known.asked.pools());
    let mut others = names.filter(|name| **name != *own.name).filter_map(|name| outlook.pools.get(name));
    others.any(|other| other.claims.get(claim).is_some_and(|known| known.seat.is_some()))
}

/// The listeners of `balancer` that must not be created yet, since not all of their claim's pools
/// have granted the number. One that replaces a serving listener of its own pool need not wait.
pub(crate) fn held_back(balancer: &Balancer, outlook: &Outlook) -> BTreeSet<ListenerKey> {
    let own_pool = balancer.spec.pool.as_deref().unwrap_or_default();
    let unopened =
        balancer.listeners.iter().filter(|(_, held)| held.grant.serving.is_none() && held.grant.ask.is_joint());
    let held_back = unopened.filter(|(key, held)| {
        let claim = &held.grant.owner.claim;
        let known_in = |pool: &str| outlook.pools.get(pool)?.claims.get(claim);
        let grants_in = |pool: &str| {
            let balancers = known_in(pool)
                .into_iter()
                .flat_map(|known| known.seats())
                .filter_map(|seat| (outlook.recorded)(&seat.balancer));
            let grants = balancers.filter_map(|found| Some(found.listeners.get(key)?.grant.clone()));
            grants.filter(|grant| grant.owner.claim == *claim && grant.released.is_none()).collect::<Vec<_>>()
        };
        // Its latest form counts, which the pool may not have passed on.
        let latest = known_in(own_pool).and_then(|known| known.asked.ports.first()).unwrap_or(&held.grant.ask);
        let is_replacement = grants_in(own_pool).iter().any(|grant| grant.serving.is_some());
        !is_replacement && latest.pools().any(|pool| pool != own_pool && grants_in(pool).is_empty())
    });
    held_back.map(|(key, _)| key.clone()).collect()
}
