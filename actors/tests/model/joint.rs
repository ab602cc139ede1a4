//! Claims on several pools, and their coordinator.

use std::sync::Arc;

use berth_actors::model::{DesiredPort, Event, PoolEvent, Seen, Stream};
use berth_actors::{Desired, DesiredClaim, DesiredPool};

use crate::fixture::*;
use crate::rig::Rig;

/// It comes after the rig's own pool by name.
const WEST: &str = "west";

fn two_pools() -> Rig {
    let mut rig = Rig::new(pool_of(5, 50));
    rig.desire([Desired::Pool(WEST.into(), Some(DesiredPool::Spec(Arc::new(pool_of(5, 50)))), Seen::default())]);
    rig
}

fn claim_in(pools: &[&str], name: &str, port: DesiredPort) -> Desired {
    let mut request = request(name, &[port]);
    if pools.len() > 1 {
        request.placement.pools = pools.iter().map(|pool| (*pool).into()).collect();
    }
    let requests = pools.iter().map(|pool| ((*pool).into(), Arc::new(request.clone()))).collect();
    Desired::Claim(service(name), Some(DesiredClaim { requests, ..DesiredClaim::default() }), Seen::default())
}

#[test]
fn one_pool_chooses_the_numbers_in_whatever_order_a_claim_lists_them() {
    let mut rig = two_pools();
    rig.desire([claim_in(&[POOL], "ours", tcp(80)), claim_in(&[WEST], "theirs", tcp(81))]);
    rig.desire([claim_in(&[POOL, WEST], "a", tcp(80)), claim_in(&[WEST, POOL], "b", tcp(80))]);
    assert_eq!(rig.endpoints("a"), ["games-1 82/TCP", "west-1 82/TCP"]);
    assert_eq!(rig.endpoints("b"), ["games-1 83/TCP", "west-1 83/TCP"]);
    let coordinators = rig.appends.iter().flatten().filter_map(|entry| match &entry.event {
        Event::Pool(pool, PoolEvent::PoolsCompared { .. }) => Some(&**pool),
        _ => None,
    });
    assert_eq!(coordinators.collect::<Vec<_>>(), [POOL, POOL]);
}

#[test]
fn a_number_that_is_taken_before_a_pool_can_follow_buys_no_balancer() {
    let mut rig = two_pools();
    rig.desire([claim_in(&[POOL], "ours", tcp(70)), claim_in(&[WEST], "theirs", tcp(70))]);
    rig.held_up = Some(Stream::Pool(POOL.into()));
    rig.desire([claim_in(&[POOL, WEST], "joint", tcp(80))]);
    let before_the_race = rig.world.clone();
    rig.desire([claim_in(&[WEST], "quick", tcp(80))]);
    rig.release_with_view(before_the_race);
    let first_choice = rig.appends.iter().flatten().find_map(|entry| match &entry.event {
        Event::Pool(_, PoolEvent::NumbersChosen { numbers, .. }) => numbers.of(&tcp(80)),
        _ => None,
    });
    assert_eq!(first_choice, Some(80));
    assert_eq!(rig.endpoints("quick"), ["west-1 80/TCP"]);
    assert_eq!(rig.endpoints("joint"), ["games-1 81/TCP", "west-1 81/TCP"]);
    assert_eq!(rig.world.balancers.len(), 2);
}

#[test]
fn a_pool_buys_a_balancer_for_numbers_that_are_free_on_no_other() {
    let mut rig = two_pools();
    rig.desire([claim_in(&[POOL], "ours", tcp(70)), claim_in(&[WEST], "theirs", tcp(80))]);
    rig.desire([claim_in(&[POOL, WEST], "joint", exact(tcp(80)))]);
    assert_eq!(rig.endpoints("joint"), ["games-1 80/TCP", "west-2 80/TCP"]);
}

#[test]
fn a_pool_gives_its_place_back_when_another_fills_up_first() {
    let mut rig = Rig::new(pool_of(5, 50));
    rig.desire([Desired::Pool(WEST.into(), Some(DesiredPool::Spec(Arc::new(pool_of(1, 2)))), Seen::default())]);
    rig.desire([claim_in(&[POOL], "ours", tcp(70)), claim_in(&[WEST], "theirs", tcp(70))]);
    rig.held_up = Some(Stream::Pool(POOL.into()));
    rig.desire([claim_in(&[POOL, WEST], "joint", tcp(80))]);
    let before_the_race = rig.world.clone();
    rig.desire([claim_in(&[WEST], "quick", tcp(90))]);
    rig.release_with_view(before_the_race);
    assert_eq!(rig.endpoints("joint"), [""; 0]);
    assert_eq!((rig.count("reservation-given-back"), rig.count("claim-refused")), (1, 0));
}
