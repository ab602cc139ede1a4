//! Which balancer a claim gets.

use berth_actors::Desired;
use berth_actors::model::balancer::{Controls, Op, Outcome, Retire};
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{PortRules, Reason, Request, Seen};

use crate::fixture::*;
use crate::rig::Rig;

fn controls(balancer: &str, controls: Controls) -> Desired {
    Desired::Controls(balancer.into(), controls, Seen::default())
}

#[test]
fn pack_takes_the_fullest_balancer_that_fits_and_spread_the_emptiest() {
    for (spread, small) in [(false, "games-2 9/TCP"), (true, "games-1 9/TCP")] {
        let mut rig = Rig::new(PoolSpec { spread, ..pool_of(5, 4) });
        rig.desire([claim("two", &[1, 2].map(tcp)), claim("three", &[1, 2, 3].map(tcp))]);
        rig.desire([claim("small", &[tcp(9)])]);
        assert_eq!(rig.endpoints("small"), [small]);
        assert_eq!(rig.world.balancers.len(), 2);
    }
}

#[test]
fn five_hundred_claims_of_two_ports_make_twenty_balancers() {
    for burst in [500, 7] {
        let mut rig = Rig::new(pool_of(100, 50));
        rig.driver = |_| None;
        let desired: Vec<_> = (0..500).map(|n| claim(&n.to_string(), &[tcp(80), tcp(443)])).collect();
        desired.chunks(burst).for_each(|desired| rig.desire(desired.to_vec()));
        rig.driver = |call| Some(success(call));
        rig.unhang();
        assert_eq!(rig.take_call_names().iter().filter(|name| **name == "create_balancer").count(), 20);
        assert!((0..500).all(|n| rig.endpoints(&n.to_string()).len() == 2));
    }
}

#[test]
fn an_exact_port_picks_or_creates_a_balancer_where_it_is_free() {
    let mut rig = Rig::new(pool_of(2, 50));
    rig.desire(["a", "b", "c"].map(|name| claim(name, &[exact(tcp(80))])));
    assert_eq!([rig.endpoints("a"), rig.endpoints("b")], [["games-1 80/TCP"], ["games-2 80/TCP"]]);
    assert_eq!(rig.waiting("c").unwrap().to_string(), "80/TCP is held by service/default/a");
}

#[test]
fn namespaces_can_be_kept_apart() {
    let mut rig = Rig::new(PoolSpec { per_namespace: true, ..pool_of(2, 50) });
    rig.desire(["a/1", "b/1", "a/2", "c/1"].map(|name| claim(name, &[tcp(80)])));
    assert_eq!([rig.endpoints("b/1"), rig.endpoints("a/2")], [["games-2 80/TCP"], ["games-1 81/TCP"]]);
    assert_eq!(rig.waiting("c/1"), Some(Reason::PoolFull { max: Some(2) }));
}

#[test]
fn a_namespace_limit_holds_back_only_what_would_pass_it() {
    let limited = |max| PoolSpec { max_ports_per_namespace: Some(max), ..pool_of(1, 50) };
    let mut rig = Rig::new(limited(3));
    rig.desire(["a/1", "a/2", "b/1"].map(|name| claim(name, &[tcp(80), udp(80)])));
    assert_eq!(
        ["a/1", "a/2", "b/1"].map(|name| rig.waiting(name)),
        [None, Some(Reason::NamespaceLimit { max: 3 }), None]
    );
    rig.desire([desired_pool(limited(4))]);
    rig.desire([desired_pool(limited(1))]);
    assert_eq!(["a/1", "a/2", "b/1"].map(|name| rig.endpoints(name).len()), [2, 2, 2]);
}

#[test]
fn a_claim_that_cannot_be_placed_says_why_and_blocks_no_other() {
    let mut rig = Rig::new(pool_of(1, 3));
    rig.desire([claim("first", &[1, 2].map(tcp)), claim("huge", &[1, 2, 3, 4].map(tcp))]);
    rig.desire([claim("large", &[1, 2].map(tcp)), claim("small", &[tcp(9)])]);
    assert_eq!(rig.waiting("huge"), Some(Reason::TooManyPorts { needed: 4, max: 3 }));
    assert_eq!(rig.waiting("large"), Some(Reason::PoolFull { max: Some(1) }));
    assert_eq!(rig.endpoints("small"), ["games-1 9/TCP"]);
}

#[test]
fn the_oldest_waiting_claim_goes_first() {
    let mut rig = Rig::new(pool_of(1, 1));
    let made_at = |name, created| claim_with_backends(Request { created, ..request(name, &[tcp(80)]) }, &[]);
    rig.desire([made_at("holder", 1)]);
    rig.desire([made_at("a-young", 30), made_at("b-old", 10), made_at("c-middle", 20)]);
    for (leaving, next) in [("holder", "b-old"), ("b-old", "c-middle"), ("c-middle", "a-young")] {
        rig.desire([deleted(leaving)]);
        assert_eq!(rig.endpoints(next).len(), 1, "{next}");
    }
}

#[test]
fn a_cordoned_balancer_keeps_its_claims_and_takes_no_more() {
    let mut rig = Rig::new(pool_of(2, 50));
    rig.desire([claim("old", &[tcp(80)])]);
    rig.desire([
        controls("games-1", Controls { unschedulable: true, ..Controls::default() }),
        claim("new", &[tcp(80)]),
    ]);
    assert_eq!([rig.endpoints("old"), rig.endpoints("new")], [["games-1 80/TCP"], ["games-2 80/TCP"]]);
}

#[test]
fn a_drained_claim_keeps_its_old_port_until_its_owner_knows_the_new_one() {
    let mut rig = Rig::new(pool_of(2, 50));
    rig.desire([claim("app", &[tcp(80)])]);
    rig.desire([controls("games-1", Controls { drain: true, ..Controls::default() })]);
    assert_eq!(rig.endpoints("app"), ["games-1 80/TCP", "games-2 80/TCP"]);
    rig.desire([Desired::Announced(service("app"), ["games-1".into(), "games-2".into()].into())]);
    assert_eq!(rig.endpoints("app"), ["games-2 80/TCP"]);
}

#[test]
fn a_second_drain_waits_for_the_first_move_unless_its_new_port_fails() {
    let drain = |name| controls(name, Controls { drain: true, ..Controls::default() });
    let app = |backends| claim_with_backends(request("app", &[tcp(80)]), backends);
    let twice_drained = || {
        let mut rig = Rig::new(pool_of(3, 50));
        rig.desire([app(&["a"])]);
        rig.desire([drain("games-1")]);
        rig.desire([drain("games-2")]);
        assert_eq!(rig.endpoints("app"), ["games-1 80/TCP", "games-2 80/TCP"]);
        rig
    };
    let mut rig = twice_drained();
    rig.desire([Desired::Announced(service("app"), ["games-1".into(), "games-2".into()].into())]);
    assert_eq!(rig.endpoints("app"), ["games-2 80/TCP", "games-3 80/TCP"]);

    let mut rig = twice_drained();
    rig.driver = |call| {
        let is_refused = &*call.balancer.name == "games-2" && matches!(call.op, Op::Register(..));
        Some(if is_refused { Outcome::failed("refused") } else { success(call) })
    };
    rig.desire([app(&["a", "b"])]);
    assert_eq!(rig.endpoints("app"), ["games-1 80/TCP", "games-3 80/TCP"]);
}

#[test]
fn an_edit_during_a_move_reaches_the_old_port_too() {
    let mut rig = Rig::new(pool_of(2, 50));
    rig.desire([claim("app", &[tcp(80)])]);
    rig.desire([controls("games-1", Controls { drain: true, ..Controls::default() })]);
    let mut edited = tcp(80);
    edited.settings.other.insert("proxyProtocol".into(), "v1".into());
    rig.desire([claim("app", std::slice::from_ref(&edited))]);
    for name in ["games-1", "games-2"] {
        let listener = &rig.world.balancers[name].listeners[&edited.wanted];
        assert!(listener.grant.desired == edited && listener.is_usable(), "{name}: {listener:?}");
    }
}

#[test]
fn only_a_balancer_that_berth_created_is_reclaimed_and_only_once_it_has_cooled() {
    let (existing, rules) =
        (vec![[("id".into(), "lb-1".into())].into()], PortRules { max_listeners: 1, ..PortRules::default() });
    let mut rig = Rig::new(PoolSpec { existing, rules, reclaim: Some(Retire::Delete), ..pool_of(1, 1) });
    rig.desire(["a", "b"].map(|name| claim(name, &[tcp(80)])));
    rig.desire(["a", "b"].map(deleted));
    assert_eq!(rig.world.balancers.len(), 2);
    rig.calls.clear();
    rig.wait(600_000);
    assert_eq!(rig.take_call_names(), ["delete_balancer"]);
    assert!(rig.world.balancers.keys().map(|name| &**name).eq(["games-1"]));
}

#[test]
fn a_deleted_pool_waits_for_its_claims() {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.desire([claim("old", &[tcp(80)])]);
    rig.desire([Desired::Pool(POOL.into(), None, Seen::default()), claim("new", &[tcp(80)])]);
    assert_eq!((rig.endpoints("old").len(), rig.waiting("new")), (1, Some(Reason::PoolDeleting)));
    rig.desire([deleted("old")]);
    assert!(rig.world.pools.is_empty() && rig.world.balancers.is_empty());
}
