//! A released number goes back to its owner, and to anyone else last.

use berth_actors::model::balancer::Controls;
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{DesiredPort, Millis, PortRules, Seen, World};
use berth_actors::{Desired, DesiredClaim};

use crate::fixture::*;
use crate::rig::Rig;

const COOLDOWN: Millis = 600_000;

fn pool_with(balancers: u32, from: u16, to: u16, cooldown: Millis) -> PoolSpec {
    PoolSpec { rules: PortRules { from, to, cooldown, ..PortRules::default() }, ..pool_of(balancers, 50) }
}

/// Gives each claim in turn one port that wants 7000, and returns where they are.
fn start(rig: &mut Rig, names: &[&str]) -> Vec<String> {
    for name in names {
        rig.desire([claim(name, &[tcp(7000)])]);
    }
    names.iter().flat_map(|name| rig.endpoints(name)).collect()
}

fn end(rig: &mut Rig, names: &[&str]) {
    for name in names {
        rig.desire([deleted(name)]);
    }
    rig.wait(COOLDOWN);
}

fn controls(balancer: &str, unschedulable: bool, drain: bool) -> Desired {
    Desired::Controls(balancer.into(), Controls { unschedulable, drain, ..Controls::default() }, Seen::default())
}

#[test]
fn others_get_unused_numbers_first_and_then_those_released_longest_ago() {
    for cooldown in [0, COOLDOWN] {
        let mut rig = Rig::new(pool_with(1, 7000, 7003, cooldown));
        start(&mut rig, &["a", "b", "c"]);
        end(&mut rig, &["b", "c", "a"]);
        let ports = start(&mut rig, &["d", "e", "f", "g"]);
        assert_eq!(ports, [7003, 7001, 7002, 7000].map(|port| format!("games-1 {port}/TCP")));
    }
}

#[test]
fn owners_get_their_own_numbers_back_in_any_order_and_after_a_restart() {
    let mut rig = Rig::new(pool_with(1, 7000, 7999, COOLDOWN));
    let before = start(&mut rig, &["set-0", "set-1", "set-2"]);
    end(&mut rig, &["set-0", "set-1", "set-2"]);
    rig.world = World::from_snapshot(&rig.world.to_snapshot(), &mut Default::default()).unwrap();
    rig.restart();
    rig.desire([desired_pool(pool_with(1, 7000, 7999, COOLDOWN)), listed()]);
    assert_eq!(start(&mut rig, &["stranger"]), ["games-1 7003/TCP"]);
    let mut after = start(&mut rig, &["set-2", "set-1", "set-0"]);
    after.reverse();
    assert_eq!(after, before);
}

#[test]
fn an_exact_port_takes_a_released_number_and_its_last_owner_then_gets_another() {
    let mut rig = Rig::new(pool_with(1, 7000, 7999, COOLDOWN));
    start(&mut rig, &["old"]);
    end(&mut rig, &["old"]);
    rig.desire([claim("exact", &[exact(tcp(7000))])]);
    assert_eq!(rig.endpoints("exact"), ["games-1 7000/TCP"]);
    end(&mut rig, &["exact"]);
    assert_eq!(start(&mut rig, &["old"]), ["games-1 7001/TCP"]);
}

#[test]
fn another_balancers_unused_number_comes_before_a_released_one_but_none_is_bought() {
    let mut rig = Rig::new(pool_with(3, 7000, 7002, COOLDOWN));
    start(&mut rig, &["a", "b", "c", "d"]);
    end(&mut rig, &["a"]);
    assert_eq!(start(&mut rig, &["e", "f", "g"]), ["games-2 7001/TCP", "games-2 7002/TCP", "games-1 7000/TCP"]);
}

#[test]
fn an_owner_returns_to_the_balancer_that_it_left_last() {
    let mut rig = Rig::new(pool_with(2, 7000, 7999, COOLDOWN));
    start(&mut rig, &["set-0"]);
    end(&mut rig, &["set-0"]);
    start(&mut rig, &["filler"]);
    rig.desire([controls("games-1", true, false)]);
    assert_eq!(start(&mut rig, &["set-0"]), ["games-2 7000/TCP"]);
    rig.desire([controls("games-1", false, false)]);
    end(&mut rig, &["set-0"]);
    assert_eq!(start(&mut rig, &["set-0"]), ["games-2 7000/TCP"]);
}

#[test]
fn a_moving_claim_does_not_keep_a_number_that_a_stranger_released_there() {
    let mut rig = Rig::new(pool_with(2, 7000, 7999, COOLDOWN));
    start(&mut rig, &["red/db"]);
    rig.desire([controls("games-1", true, false)]);
    start(&mut rig, &["blue/db"]);
    end(&mut rig, &["red/db"]);
    rig.desire([controls("games-1", false, false), controls("games-2", true, true)]);
    assert_eq!(rig.endpoints("blue/db"), ["games-1 7001/TCP", "games-2 7000/TCP"]);
}

#[test]
fn a_claim_on_several_pools_passes_over_a_number_that_either_has_released() {
    let mut rig = Rig::new(pool_with(1, 7000, 7999, COOLDOWN));
    let other = berth_actors::DesiredPool::Spec(pool_with(1, 7000, 7999, COOLDOWN).into());
    rig.desire([Desired::Pool("other".into(), Some(other), Seen::default())]);
    start(&mut rig, &["old"]);
    end(&mut rig, &["old"]);
    let mut joint = request("joint", &[tcp(7000)]);
    joint.placement.pools = vec![POOL.into(), "other".into()];
    let requests = joint.placement.pools.iter().map(|pool| (pool.clone(), joint.clone().into())).collect();
    let desired = DesiredClaim { requests, ..DesiredClaim::default() };
    rig.desire([Desired::Claim(service("joint"), Some(desired), Seen::default())]);
    assert_eq!(rig.endpoints("joint"), ["games-1 7001/TCP", "other-1 7001/TCP"]);
}

#[test]
fn a_run_still_fits_where_only_released_numbers_leave_it_room() {
    let mut rig = Rig::new(pool_with(1, 7000, 7003, 0));
    rig.desire([claim("a", &[udp(7000)]), claim("b", &[udp(7001)])]);
    end(&mut rig, &["a", "b"]);
    rig.desire([claim("new", &[vec![udp(10)], udp_run(20, 22)].concat())]);
    assert_eq!(rig.endpoints("new").len(), 4);
}

#[test]
fn a_lower_cooldown_shortens_those_that_run_and_a_higher_one_prolongs_none() {
    let mut rig = Rig::new(pool_with(1, 7000, 7000, COOLDOWN));
    start(&mut rig, &["old"]);
    rig.desire([deleted("old"), claim("new", &[tcp(7000)])]);
    rig.wait(40_000);
    rig.desire([desired_pool(pool_with(1, 7000, 7000, 60_000))]);
    rig.wait(19_999);
    assert_eq!(rig.endpoints("new"), [""; 0]);
    rig.wait(1);
    assert_eq!(rig.endpoints("new"), ["games-1 7000/TCP"]);

    rig.desire([deleted("new"), claim("third", &[tcp(7000)])]);
    rig.desire([desired_pool(pool_with(1, 7000, 7000, COOLDOWN))]);
    rig.wait(60_000);
    assert_eq!(rig.endpoints("third"), ["games-1 7000/TCP"]);
}

#[test]
fn a_route_takes_a_released_number_if_only_sharing_it_leaves_a_slot() {
    let mut rig = Rig::new(pool_of(1, 2));
    rig.desire([claim("stays", &[tcp(80)]), claim("leaves", &[tcp(81)])]);
    end(&mut rig, &["leaves"]);
    let mut at_81 = DesiredPort { exact: Some(81), ..http("b.example", "/") };
    at_81.wanted.port = 81;
    let anywhere = DesiredPort { exact: None, ..http("a.example", "/") };
    rig.desire([claim("routes", &[anywhere, at_81])]);
    let endpoints = rig.endpoints("routes");
    assert!(endpoints.len() == 2 && endpoints.iter().all(|it| it.starts_with("games-1 81/HTTP")), "{endpoints:?}");
}
