//! Claims on several pools, and their coordinator.

use std::sync::Arc;

use berth_actors::model::{DesiredPort, Event, PoolEvent, Reason, Seen, Stream};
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
    claim_of_ports_in(pools, name, &[port])
}

fn claim_of_ports_in(pools: &[&str], name: &str, ports: &[DesiredPort]) -> Desired {
    let mut request = request(name, ports);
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

const FOUR: [&str; 4] = [POOL, "north", "south", WEST];

/// Each pool has 25 balancers with the numbers 1 to 8. `taken` says which of them a balancer has given away.
fn four_full_pools(taken: impl Fn(&str, usize) -> Vec<u16>) -> Rig {
    let mut spec = pool_of(25, 50);
    (spec.rules.from, spec.rules.to) = (1, 8);
    let mut rig = Rig::new(spec.clone());
    for pool in FOUR {
        rig.desire([Desired::Pool(pool.into(), Some(DesiredPool::Spec(Arc::new(spec.clone()))), Seen::default())]);
        for index in 0..25 {
            let ports: Vec<_> = taken(pool, index).into_iter().map(|port| exact(tcp(port))).collect();
            rig.desire([claim_of_ports_in(&[pool], &format!("{pool}-{index}"), &ports)]);
        }
    }
    rig
}

#[test]
fn large_pools_without_a_common_number_say_so() {
    let mut rig = four_full_pools(|pool, _| if pool == WEST { vec![5, 6, 7, 8] } else { vec![1, 2, 3, 4] });
    rig.desire([claim_in(&FOUR, "joint", tcp(1))]);
    assert_eq!(rig.waiting("joint"), Some(Reason::NoCommonPort));
}

#[test]
fn the_one_combination_that_fits_is_found_among_390_625() {
    // Only the last balancer of each pool has 2 and 3 free. The others have much in common, but not with the last pool.
    let mut rig = four_full_pools(|pool, index| match (pool, index) {
        (_, 24) => vec![1, 4, 5, 6, 7, 8],
        (WEST, _) => vec![1, 2, 3, 6, 7, 8],
        _ => vec![1, 2, 3, 4, 5],
    });
    rig.desire([claim_of_ports_in(&FOUR, "joint", &[tcp(1), tcp(7)])]);
    let mut expected: Vec<_> =
        FOUR.iter().flat_map(|pool| [2, 3].map(|port| format!("{pool}-25 {port}/TCP"))).collect();
    expected.sort();
    assert_eq!(rig.endpoints("joint"), expected);
}
