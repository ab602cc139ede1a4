//! Faults that users have met in other load balancer controllers.

use berth_actors::model::balancer::{Controls, Op, Outcome, Retire};
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{PortRules, Seen};
use berth_actors::{Desired, DesiredClaim, POOL_KIND};

use crate::fixture::*;
use crate::rig::Rig;

fn app(backends: &[&str]) -> Desired {
    claim_with_backends(request("app", &[tcp(80)]), backends)
}

#[test]
fn a_waiting_claim_never_takes_a_live_port_whatever_the_listing_order() {
    let pool = PoolSpec { rules: PortRules { from: 80, to: 80, ..PortRules::default() }, ..pool_of(1, 1) };
    let desired = [desired_pool(pool.clone()), claim("holder", &[tcp(80)]), claim("a-waiter", &[tcp(80)])];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let mut rig = Rig::new(pool.clone());
        desired.iter().for_each(|desired| rig.desire([desired.clone()]));
        rig.restart();
        let recorded = rig.world.seq;
        order.iter().for_each(|&index| rig.desire([desired[index].clone()]));
        rig.desire([listed()]);
        assert_eq!(rig.endpoints("holder"), ["games-1 80/TCP"]);
        assert!(rig.waiting("a-waiter").is_some());
        assert_eq!((rig.world.seq, rig.calls), (recorded, vec![]));
    }
}

#[test]
fn used_plus_free_is_the_capacity_however_often_claims_roll() {
    let mut rig = Rig::new(pool_of(2, 6));
    rig.desire((0..10).map(|n| claim(&n.to_string(), &[udp(7777)])));
    for n in 10..100 {
        rig.desire([claim(&n.to_string(), &[udp(7777)]), deleted(&(n - 10).to_string())]);
        let used: usize = rig.world.balancers.values().map(|balancer| balancer.listeners.len()).sum();
        let free: u32 = rig.world.balancers.values().map(|balancer| balancer.free_slots()).sum();
        assert_eq!((used, free), (10, 2));
    }
}

#[test]
fn a_pair_shares_a_number_across_a_restart() {
    let (mut rig, game) = (Rig::new(pool_of(1, 50)), claim("game", &[tcp(8000), udp(8000), tcp(9000)]));
    rig.desire([claim("other", &[udp(8000)]), game.clone()]);
    rig.restart();
    rig.desire([desired_pool(pool_of(1, 50)), game, listed()]);
    assert_eq!(rig.endpoints("game"), ["games-1 8001/TCP", "games-1 8001/UDP", "games-1 9000/TCP"]);
}

#[test]
fn a_deletion_during_downtime_is_found_once_its_kind_has_listed() {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.desire([app(&["10.0.0.1"]), claim("unreadable", &[tcp(90)])]);
    rig.restart();
    let frozen = Desired::Claim(service("unreadable"), Some(DesiredClaim::default()), Seen::default());
    rig.desire([desired_pool(pool_of(1, 50)), frozen, Desired::Listed([POOL_KIND.into()].into())]);
    assert_eq!(rig.calls, []);
    rig.desire([listed()]);
    assert_eq!(rig.take_call_names(), ["deregister", "delete_listener"]);
    assert_eq!(rig.endpoints("unreadable"), ["games-1 90/TCP"]);
}

#[test]
fn one_tenant_coming_and_going_touches_no_other() {
    let mut rig = Rig::new(PoolSpec { reclaim: Some(Retire::Delete), ..pool_of(1, 50) });
    rig.desire([claim("a", &[tcp(80)])]);
    rig.calls.clear();
    rig.desire([claim("b", &[tcp(80)])]);
    rig.desire([deleted("a")]);
    assert_eq!(rig.calls, [Op::CreateListener(tcp(81).wanted), Op::DeleteListener(tcp(80).wanted)]);
}

#[test]
fn a_port_whose_removal_fails_stays_unusable_until_it_is_abandoned() {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.desire([claim("old", &[tcp(80)])]);
    rig.driver =
        |call| Some(if matches!(call.op, Op::DeleteListener(_)) { Outcome::failed("no") } else { success(call) });
    rig.desire([deleted("old"), claim("new", &[exact(tcp(80))])]);
    let stuck = rig.world.balancers["games-1"].listeners[&tcp(80).wanted].clone();
    assert_eq!((stuck.failure.as_ref().unwrap().message.as_str(), rig.endpoints("new")), ("no", vec![]));
    let controls = Controls { abandon: [stuck.grant.id.clone()].into(), ..Controls::default() };
    rig.desire([Desired::Controls("games-1".into(), controls, Seen::default())]);
    assert_eq!(rig.endpoints("new"), ["games-1 80/TCP"]);
}

#[test]
fn a_late_answer_about_an_abandoned_listener_does_not_confirm_its_successor() {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.driver = |call| (call.op == Op::CreateBalancer).then(|| success(call));
    rig.desire([claim("old", &[tcp(80)])]);
    let controls = Controls { abandon: [rig.hanging[0].grant().unwrap().id.clone()].into(), ..Controls::default() };
    rig.desire([deleted("old"), Desired::Controls("games-1".into(), controls, Seen::default())]);
    rig.desire([claim("new", &[exact(tcp(80))])]);
    rig.unhang();
    assert!(rig.endpoints("new").is_empty());
    assert_eq!(rig.hanging[0].grant().unwrap().owner.claim, service("new"));
}

#[test]
fn a_throttled_operation_does_not_stall_backend_changes() {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.pacing.concurrency = 1;
    rig.desire([app(&["10.0.0.1"])]);
    rig.driver = |call| {
        Some(if matches!(call.op, Op::CreateListener(_)) { Outcome::failed("slow down") } else { success(call) })
    };
    rig.desire([claim("throttled", &[tcp(90)])]);
    rig.calls.clear();
    rig.desire([app(&["10.0.0.2"])]);
    assert_eq!(rig.take_call_names(), ["deregister", "register"]);

    // The back-off has a short cap, and a failure that repeats is counted rather than recorded.
    let (recorded, longest_delay) = (rig.world.seq, rig.pacing.max_delay * 5 / 4);
    (0..100).for_each(|_| rig.wait(longest_delay));
    assert_eq!((rig.calls.len(), rig.world.seq - recorded), (100, 6));
}

#[test]
fn a_removal_jumps_the_queue() {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.pacing.concurrency = 4;
    rig.desire([app(&["dying"])]);
    rig.driver = |_| None;
    let addresses: Vec<_> = (0..100).map(|n| format!("10.0.0.{n}")).collect();
    let many: Vec<_> = addresses.iter().map(String::as_str).collect();
    rig.calls.clear();
    rig.desire([app(&[&many[..], &["dying"]].concat())]);
    rig.desire([app(&many)]);
    assert_eq!(rig.take_call_names(), ["register", "register", "register", "deregister"]);
}

#[test]
fn after_a_restart_only_what_changed_reaches_the_driver() {
    let bound = |n: u32, backend| claim_with_backends(request(&n.to_string(), &[tcp(80)]), &[backend]);
    let mut rig = Rig::new(pool_of(20, 50));
    rig.desire((0..1000).map(|n| bound(n, "old")));
    rig.restart();
    let desired = (0..1000).map(|n| bound(n, if n == 700 { "new" } else { "old" }));
    rig.desire(desired.chain([desired_pool(pool_of(20, 50)), listed()]));
    assert_eq!(rig.take_call_names(), ["deregister", "register"]);
}
