//! A cooldown belongs to an address and a port, whichever balancer has that address.

use std::sync::Arc;

use berth_actors::model::balancer::{Answer, Controls, Inventory, Listed, Op, Outcome, Retire};
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{DesiredPort, Millis, PortRules, Protocol, Reason, Request, Seen, World};
use berth_actors::{Call, Desired, DesiredClaim, DesiredPool};

use crate::fixture::*;
use crate::rig::Rig;

const ADDRESS: &str = "203.0.113.7";
const COOLDOWN: Millis = 600_000;

fn answer_at(address: &str, call: &Call) -> Option<Outcome> {
    let Outcome::Done(answer) = success(call) else { unreachable!() };
    let address = Some(address.to_owned());
    let open = call.balancer.listeners.iter().filter(|(_, listener)| listener.is_open());
    let listeners = open.map(|(key, _)| (key.clone(), Listed::default())).collect();
    Some(Outcome::Done(match call.op {
        Op::CreateBalancer => Answer { address, ..answer },
        Op::TakeInventory => Answer { inventory: Some(Inventory { address, listeners }), ..answer },
        _ => answer,
    }))
}

fn cooling_pool() -> PoolSpec {
    PoolSpec { rules: PortRules::default(), reclaim: Some(Retire::Delete), ..pool_of(1, 50) }
}

/// Every balancer gets the same address, and `red/old` has 80 and 81 on the first.
fn rig_with(pool: PoolSpec) -> Rig {
    let mut rig = Rig::new(pool);
    rig.driver = |call| answer_at(ADDRESS, call);
    rig.desire([claim("red/old", &[tcp(80), tcp(81)])]);
    rig
}

fn after_removal() -> Rig {
    let mut rig = rig_with(cooling_pool());
    let remove = Controls { remove: true, ..Controls::default() };
    rig.desire([deleted("red/old"), Desired::Controls("games-1".into(), remove, Seen::default())]);
    assert!(rig.world.balancers.is_empty());
    rig
}

fn other_pool(spec: PoolSpec) -> Desired {
    Desired::Pool("other".into(), Some(DesiredPool::Spec(Arc::new(spec))), Seen::default())
}

fn in_other_pool(name: &str, ports: &[DesiredPort]) -> Desired {
    let requests = vec![("other".into(), Arc::new(request(name, ports)))];
    Desired::Claim(service(name), Some(DesiredClaim { requests, ..DesiredClaim::default() }), Seen::default())
}

fn naming_address(name: &str, ports: &[DesiredPort]) -> Request {
    let mut request = request(name, ports);
    request.placement.address = Some(ADDRESS.into());
    request
}

#[test]
fn the_next_balancer_at_an_address_opens_no_port_that_cools_there() {
    let mut rig = after_removal();
    rig.calls.clear();
    rig.desire([claim("blue/new", &[tcp(80), udp(80)]), claim("blue/apart", &[tcp(90)])]);
    assert_eq!(rig.endpoints("blue/new"), ["games-2 82/TCP", "games-2 82/UDP"]);
    assert_eq!(rig.endpoints("blue/apart"), ["games-2 90/TCP"]);
    assert!(rig.calls.iter().all(|op| op.listener().is_none_or(|key| key.port > 81)), "{:?}", rig.calls);
}

#[test]
fn an_exact_port_waits_for_the_rest_of_the_cooldown_and_buys_no_second_balancer() {
    let mut rig = after_removal();
    rig.wait(5_000);
    rig.desire([claim("blue/new", &[exact(tcp(80))])]);
    let cooling = Reason::PortCooling { socket: Protocol::Tcp.socket(80), owner: service("red/old") };
    rig.wait(COOLDOWN - 5_001);
    assert_eq!(rig.waiting("blue/new"), Some(cooling));
    rig.wait(1);
    assert_eq!(rig.endpoints("blue/new"), ["games-2 80/TCP"]);
}

#[test]
fn the_last_owner_and_its_heir_get_the_port_on_the_next_balancer() {
    let mut rig = after_removal();
    rig.desire([claim("red/old", &[tcp(80)])]);
    assert_eq!(rig.endpoints("red/old"), ["games-2 80/TCP"]);
    rig.desire([claim_with_backends(naming_address("blue/stranger", &[exact(tcp(81))]), &[])]);
    assert_eq!(rig.waiting("blue/stranger").unwrap().code(), "PortCooling");
    rig.desire([claim_with_backends(naming_address("red/renamed", &[exact(tcp(81))]), &[])]);
    assert_eq!(rig.endpoints("red/renamed"), ["games-2 81/TCP"]);
}

#[test]
fn it_holds_in_a_pool_without_cooldowns_and_through_restarts() {
    let mut rig = after_removal();
    let restart = |rig: &mut Rig| {
        rig.world = World::from_snapshot(&rig.world.to_snapshot(), &mut Default::default()).unwrap();
        rig.restart();
        rig.desire([other_pool(pool_of(1, 50)), in_other_pool("blue/new", &[exact(tcp(80))]), listed()]);
    };
    restart(&mut rig);
    rig.wait(COOLDOWN / 2);
    restart(&mut rig);
    rig.wait(COOLDOWN / 2 - 1);
    assert_eq!(rig.endpoints("blue/new"), [""; 0]);
    rig.wait(1);
    assert_eq!(rig.endpoints("blue/new"), ["other-1 80/TCP"]);
}

#[test]
fn an_existing_balancer_brings_its_cooldowns_to_its_next_pool() {
    let existing = vec![[("id".into(), "lb-1".into())].into()];
    let listing = PoolSpec { existing, create_max: None, ..cooling_pool() };
    let mut rig = rig_with(listing.clone());
    rig.take_inventory("games-1");
    rig.desire([deleted("red/old"), desired_pool(PoolSpec { existing: Vec::new(), ..listing.clone() })]);
    assert!(rig.world.balancers.is_empty());
    rig.desire([other_pool(listing), in_other_pool("blue/new", &[tcp(80)])]);
    assert_eq!(rig.endpoints("blue/new"), ["other-1 82/TCP"]);
}

#[test]
fn pools_that_share_an_address_hand_over_a_range_with_its_cooldowns() {
    let within = |from, to| PoolSpec { rules: PortRules { from, to, ..PortRules::default() }, ..cooling_pool() };
    let mut rig = rig_with(within(80, 89));
    rig.desire([other_pool(within(90, 99)), in_other_pool("blue/first", &[tcp(90)]), deleted("red/old")]);
    assert!(rig.world.balancers["other-1"].cooling.is_empty());
    rig.desire([desired_pool(within(70, 79)), other_pool(within(80, 99)), in_other_pool("blue/new", &[tcp(80)])]);
    assert_eq!(rig.endpoints("blue/new"), ["other-1 82/TCP"]);
}

#[test]
fn ports_cool_at_an_address_that_their_balancer_has_lost_but_no_open_port_moves() {
    let mut rig = rig_with(cooling_pool());
    // The driver has given the address away before Berth hears that the first balancer has another.
    rig.desire([other_pool(cooling_pool()), in_other_pool("blue/early", &[tcp(81)])]);
    rig.driver = |call| answer_at(if call.balancer.spec.is_in(POOL) { "203.0.113.8" } else { ADDRESS }, call);
    rig.take_inventory("games-1");
    rig.desire([in_other_pool("blue/new", &[tcp(80)])]);
    assert_eq!(rig.endpoints("red/old"), ["games-1 80/TCP", "games-1 81/TCP"]);
    assert_eq!([rig.endpoints("blue/early"), rig.endpoints("blue/new")], [["other-1 81/TCP"], ["other-1 82/TCP"]]);
}

#[test]
fn another_namespaces_cooldown_does_not_reserve_a_new_balancer_for_it() {
    let mut rig = after_removal();
    rig.desire([desired_pool(PoolSpec { per_namespace: true, ..cooling_pool() }), claim("blue/a", &[tcp(90)])]);
    rig.desire([claim("blue/b", &[tcp(80)])]);
    assert_eq!(rig.endpoints("blue/b"), ["games-2 82/TCP"]);
}
