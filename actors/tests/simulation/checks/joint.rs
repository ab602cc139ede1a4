//! A claim on several pools ends up with the same numbers in all of them, or with none.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::model::balancer::Decision;
use berth_actors::model::{Balancer, ListenerKey, Name, Numbers, ObjectRef, Reason, Request, World};

use crate::run::Run;

pub fn check(run: &Run) {
    let world = &run.process.durable;
    for (claim, object) in run.cluster.claims.iter().filter(|(_, object)| object.is_in_both) {
        let requests = object.requests();
        let held: Vec<_> = requests.iter().map(|(pool, _)| granted(world, pool, claim)).collect();
        if let [Some(first), Some(second)] = &held[..] {
            assert!(first == second, "{claim} has {first:?} in one pool, and {second:?} in the other");
            continue;
        }
        // A port that served before the claim's last edit stays. So does one whose twin went with a lost log.
        for balancer in
            world.balancers.values().filter(|found| requests.iter().any(|(pool, _)| found.spec.pool() == Some(pool)))
        {
            for (key, listener) in balancer.listeners_of(claim) {
                let is_fine = listener.grant.serving.is_some() || is_beside_a_served_port(world, balancer, key);
                assert!(is_fine, "{claim} is left half granted, with {key} on {}", balancer.name);
            }
        }
        let is_untouched = requests.iter().all(|(pool, _)| {
            let known = world.pools.get(pool).and_then(|pool| pool.claims.get(claim));
            known.is_some_and(|known| {
                known.reservation.is_none() && known.waiting.as_ref().is_some_and(Reason::is_joint)
            })
        });
        if is_untouched && let Some(number) = common_number(world, &requests) {
            panic!("{claim} waits although both pools have {number} free");
        }
    }
}

/// A reservation that clients know cannot be given back. If no edit reaches it, since it is being left or
/// its namespace is over its limit, then a port that was added to it stays granted, and closed.
pub fn is_beside_a_served_port(world: &World, balancer: &Balancer, key: &ListenerKey) -> bool {
    let claim = &balancer.listeners[key].grant.owner.claim;
    let known = &world.pools[balancer.spec.pool().unwrap()].claims[claim];
    let is_current = known.current_reservation().is_some_and(|reservation| reservation.balancer == balancer.name);
    let mut held =
        known.reservations().flat_map(|reservation| world.balancers[&reservation.balancer].listeners_of(claim));
    known.request.placement.is_joint() && !is_current && held.any(|(_, listener)| listener.grant.serving.is_some())
}

/// The number of each port, if the claim has all that it asks of this pool.
fn granted(world: &World, pool: &str, claim: &ObjectRef) -> Option<BTreeMap<ListenerKey, u16>> {
    let known = world.pools.get(pool)?.claims.get(claim)?;
    let balancer = &world.balancers[&known.current_reservation()?.balancer];
    let numbers = balancer.listeners_of(claim).map(|(key, held)| (held.grant.desired.wanted.clone(), key.port));
    (balancer.reservations.get(claim)?.decision == Decision::Granted).then(|| numbers.collect())
}

/// For a claim with one port, tries every number on every balancer.
fn common_number(world: &World, requests: &[(Name, Arc<Request>)]) -> Option<u16> {
    let has_room = |balancer: &Balancer, request: &Request, number| {
        let mut request = request.clone();
        let [ask] = &mut request.ports[..] else { return false };
        let is_allowed = ask.exact.replace(number).is_none_or(|exact| exact == number);
        let is_there =
            request.placement.address.as_deref().is_none_or(|address| balancer.address.as_deref() == Some(address));
        is_allowed && is_there && balancer.is_schedulable() && balancer.fits(&request, &Numbers::Any).is_ok()
    };
    (79..92).find(|number| {
        requests.iter().all(|(pool, request)| {
            let mut balancers = world.pools[pool].balancers.keys().map(|name| &world.balancers[name]);
            !world.pools[pool].spec.per_namespace && balancers.any(|balancer| has_room(balancer, request, *number))
        })
    })
}
