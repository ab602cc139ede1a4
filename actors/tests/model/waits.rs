//! What waits: retries, listings, cooldowns, and claims for which room is being freed.

use berth_actors::Call;
use berth_actors::model::balancer::{Op, Outcome};
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{Millis, PortRules};

use crate::fixture::*;
use crate::rig::Rig;

const TWO_HOURS: Millis = 7_200_000;

fn rig_with_a_cooling_port() -> (Rig, PoolSpec) {
    let pool = PoolSpec { rules: PortRules::default(), ..pool_of(1, 50) };
    let mut rig = Rig::new(pool.clone());
    rig.desire([claim("old", &[tcp(80)])]);
    rig.desire([deleted("old"), claim("new", &[exact(tcp(80))])]);
    (rig, pool)
}

fn deletions_hang(call: &Call) -> Option<Outcome> {
    (!matches!(call.op, Op::DeleteListener(_))).then(|| success(call))
}

#[test]
fn setting_the_clock_neither_ends_nor_prolongs_a_cooldown() {
    for step in [-TWO_HOURS, TWO_HOURS] {
        let (mut rig, _) = rig_with_a_cooling_port();
        rig.step_clock(step);
        rig.wait(599_999);
        assert!(rig.endpoints("new").is_empty());
        rig.wait(1);
        assert_eq!(rig.endpoints("new"), ["games-1 80/TCP"]);
    }
}

#[test]
fn after_a_restart_with_the_clock_set_back_at_most_one_cooldown_is_left() {
    let (mut rig, pool) = rig_with_a_cooling_port();
    rig.step_clock(-TWO_HOURS);
    rig.restart();
    rig.desire([desired_pool(pool), claim("new", &[exact(tcp(80))]), listed()]);
    assert!(rig.endpoints("new").is_empty());
    rig.wait(600_000);
    assert_eq!(rig.endpoints("new"), ["games-1 80/TCP"]);
}

#[test]
fn retries_and_drift_checks_go_on_when_the_clock_is_set_back() {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.pacing.inventory_every = Some(5000);
    rig.driver = |call| Some(if call.op.listener().is_some() { Outcome::failed("busy") } else { success(call) });
    rig.desire([claim("app", &[tcp(80)])]);
    rig.take_call_names();
    rig.step_clock(-TWO_HOURS);
    rig.wait(5000);
    assert_eq!(rig.take_call_names(), ["create_listener", "survey"]);
}

#[test]
fn an_inventory_that_was_asked_for_is_repeated_if_it_is_out_of_date_or_fails() {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.desire([claim("app", &[tcp(80)])]);
    rig.driver = |call| (call.op != Op::TakeInventory).then(|| success(call));
    rig.take_inventory("games-1");
    rig.desire([claim("other", &[tcp(81)])]);
    rig.take_call_names();

    rig.driver = |_| Some(Outcome::failed("busy"));
    rig.unhang();
    assert_eq!(rig.take_call_names(), ["survey"]);
    rig.take_inventory("games-1");
    assert_eq!(rig.take_call_names(), ["survey"], "asking again cuts the back-off short");
    rig.driver = |call| Some(success(call));
    rig.wait(60_000);
    rig.wait(60_000);
    assert_eq!(rig.take_call_names(), ["survey"]);
}

#[test]
fn claims_that_are_replaced_faster_than_listeners_go_buy_no_balancer() {
    let mut rig = Rig::new(pool_of(10, 10));
    rig.driver = deletions_hang;
    let name = |round: u16, index: u16| format!("app-{round}-{index}");
    for round in 1..=7 {
        rig.desire(
            (0..10).flat_map(|index| [deleted(&name(round - 1, index)), claim(&name(round, index), &[tcp(80)])]),
        );
    }
    rig.unhang();
    assert!((0..10).all(|index| rig.endpoints(&name(7, index)).len() == 1));
    assert_eq!(rig.world.balancers.len(), 1);
}

#[test]
fn a_claim_waits_only_for_room_that_is_coming_and_only_for_a_while() {
    let mut rig = Rig::new(pool_of(10, 1));
    rig.driver = deletions_hang;
    rig.desire([claim("old", &[tcp(80)])]);
    rig.desire([deleted("old"), claim("first", &[tcp(80)]), claim("second", &[tcp(80)])]);
    assert_eq!(rig.world.balancers.len(), 2, "the room that is coming is enough for only one");
    assert_eq!(rig.count("claim-put-off"), 1);
    rig.wait(10_000);
    assert_eq!((rig.endpoints("first").len(), rig.endpoints("second").len(), rig.world.balancers.len()), (1, 1, 3));
}

#[test]
fn a_new_cause_of_a_failure_is_recorded_at_once_and_a_new_request_id_is_not() {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.driver = |call| {
        let cause = if call.attempt < 41 { "quota exceeded" } else { "credentials expired" };
        Some(Outcome::failed(format!("{cause} (request r-{})", call.attempt)))
    };
    rig.desire([claim("app", &[tcp(80)])]);
    let message = |rig: &Rig| rig.world.balancers["games-1"].failure.clone().unwrap().message;
    (2..=40).for_each(|_| rig.wait(60_000));
    assert_eq!(message(&rig), "quota exceeded (request r-32)");
    rig.wait(60_000);
    assert_eq!(message(&rig), "credentials expired (request r-41)");
}
