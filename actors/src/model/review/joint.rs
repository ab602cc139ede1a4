//! The same numbers in several pools, in all of them or in none.
//!
//! One of a claim's pools, its coordinator, chooses the numbers and records them. Each pool then
//! reserves exactly those. No listener is created until all have granted. So if one cannot, the others
//! give back their reservations, and no client has seen a port.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::pool::{Agreement, PoolClaim};
use crate::model::{Balancer, ListenerKey, Name, NumbersByPort, ObjectRef, Pool, Recorded, Request};

/// What the pool `name` knows of a claim. `own` may be ahead of its record.
fn claim_in(name: &str, claim: &ObjectRef, own: &Pool, recorded: &dyn Recorded) -> Option<Arc<PoolClaim>> {
    if *name == *own.name { own.claims.get(claim).cloned() } else { recorded.pool(name)?.claims.get(claim).cloned() }
}

/// What the coordinator has decided for this form of the claim. `None` until it has.
pub(super) fn agreement(request: &Request, own: &Pool, recorded: &dyn Recorded) -> Option<Agreement> {
    let coordinator = request.placement.coordinator()?;
    if *coordinator != own.name && recorded.pool(coordinator).is_none() {
        return Some(Agreement::Blocked { pool: coordinator.clone() });
    }
    let known = claim_in(coordinator, &request.owner.claim, own, recorded)?;
    if known.request.has_same_ports(request) { known.agreement.clone() } else { None }
}

/// Whether the claim serves on the agreed numbers in all its pools, so that no review need look at it.
pub(super) fn is_at_rest(own: &Pool, known: &PoolClaim, recorded: &dyn Recorded) -> bool {
    let claim = &known.request.owner.claim;
    let Some(Agreement::Reached { numbers, .. }) = agreement(&known.request, own, recorded) else { return false };
    let serves = |its: Arc<PoolClaim>| {
        let balancer = its.reservation.as_ref().and_then(|reservation| recorded.balancer(&reservation.balancer));
        its.is_settled() && *its.numbers.by_port() == numbers && balancer.is_some_and(|it| it.is_serving(claim))
    };
    known.request.placement.pools.iter().all(|name| claim_in(name, claim, own, recorded).is_some_and(serves))
}

/// The numbers of `request` that clients may know from one pool.
pub(super) fn served_in(known: &PoolClaim, request: &Request, recorded: &dyn Recorded) -> NumbersByPort {
    let balancers = known.reservations().filter_map(|reservation| recorded.balancer(&reservation.balancer));
    balancers.map(|balancer| balancer.served(request)).fold(NumbersByPort::new(), or)
}

/// The numbers that clients may know from any pool, and that must therefore stay. Where two pools
/// differ, the one that the claim lists first wins.
pub(super) fn fixed_numbers(request: &Request, own: &Pool, recorded: &dyn Recorded) -> NumbersByPort {
    let parts = request.placement.pools.iter().filter_map(|name| claim_in(name, &request.owner.claim, own, recorded));
    let mut fixed = parts.map(|known| served_in(&known, request, recorded)).fold(NumbersByPort::new(), or);
    for port in &request.ports {
        if port.exact.is_some_and(|exact| fixed.get(&port.wanted) != Some(&exact)) {
            fixed.remove(&port.wanted);
        }
    }
    fixed
}

/// The numbers of `first`, and for the other ports those of `second`.
pub(super) fn or(first: NumbersByPort, mut second: NumbersByPort) -> NumbersByPort {
    second.extend(first);
    second
}

/// The listeners of `balancer` that must not be created yet, each with those of its claim's pools
/// that have not granted the number.
pub(crate) fn held_back(balancer: &Balancer, recorded: &dyn Recorded) -> BTreeMap<ListenerKey, Vec<Name>> {
    let mut held_back = BTreeMap::new();
    let own_pool = balancer.spec.pool_name();
    for (key, listener) in balancer.unsettled_listeners() {
        let grant = &listener.grant;
        if grant.serving.is_some() || !grant.placement.is_joint() {
            continue;
        }
        let claim = &grant.owner.claim;
        // One that replaces a serving listener of its own pool need not wait.
        if progress_in(own_pool, claim, key, recorded) == Progress::Serving {
            continue;
        }
        // The claim's latest form counts, which the pool may not have passed on.
        let latest = recorded.pool(own_pool).and_then(|pool| pool.claims.get(claim).cloned());
        let pools = latest.as_ref().map_or(&grant.placement.pools, |known| &known.request.placement.pools);
        let lacks_it = |pool: &&Name| ***pool != *own_pool && progress_in(pool, claim, key, recorded) == Progress::None;
        let lacking: Vec<_> = pools.iter().filter(lacks_it).cloned().collect();
        if !lacking.is_empty() {
            held_back.insert(key.clone(), lacking);
        }
    }
    held_back
}

/// How far a pool has come with one port of a claim.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    None,
    Granted,
    Serving,
}

fn progress_in(pool: &str, claim: &ObjectRef, key: &ListenerKey, recorded: &dyn Recorded) -> Progress {
    let Some(known) = recorded.pool(pool).and_then(|pool| pool.claims.get(claim).cloned()) else {
        return Progress::None;
    };
    let progress_on = |balancer: Arc<Balancer>| match balancer.listeners.get(key) {
        Some(listener) if listener.is_live() && listener.grant.owner.claim == *claim => {
            if listener.grant.serving.is_some() { Progress::Serving } else { Progress::Granted }
        }
        _ => Progress::None,
    };
    let balancers = known.reservations().filter_map(|reservation| recorded.balancer(&reservation.balancer));
    balancers.map(progress_on).max().unwrap_or(Progress::None)
}
