//! A port has backends only while its driver keeps out all whom its owner or its pool excludes.

use berth_actors::model::balancer::{Answer, Inventory, Listed, Listener, Op, Outcome};
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{EveryPort, OwnRanges, Stream};
use berth_actors::{Call, Desired};

use crate::fixture::*;
use crate::rig::Rig;

fn app(ranges: &str, backends: &[&str]) -> Desired {
    let mut desired = claim_with_backends(request("app", &[tcp(80)]), backends);
    let Desired::Claim(_, Some(claim), _) = &mut desired else { unreachable!() };
    claim.ranges = Some(OwnRanges::Exactly(ranges.parse().unwrap()));
    desired
}

fn rig_with(backends: &[&str], driver: fn(&Call) -> Option<Outcome>) -> Rig {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.desire([app("", backends)]);
    rig.take_call_names();
    rig.driver = driver;
    rig
}

fn is_update(call: &Call) -> bool {
    matches!(call.op, Op::UpdateListener(_))
}

fn updates_hang(call: &Call) -> Option<Outcome> {
    (!is_update(call)).then(|| success(call))
}

fn listener(rig: &Rig) -> &Listener {
    rig.world.balancers["games-1"].listeners.values().next().unwrap()
}

#[test]
fn an_empty_port_gets_its_first_backends_only_once_its_source_ranges_are_enforced() {
    let mut rig = rig_with(&[], updates_hang);
    rig.desire([app("10.0.0.0/8", &["10.0.0.1"])]);
    assert_eq!(rig.take_call_names(), ["update_listener"]);
    assert_eq!(rig.count("backends-withheld"), 1);
    rig.unhang();
    assert_eq!(rig.take_call_names(), ["register"]);
}

#[test]
fn an_edit_that_the_driver_takes_removes_no_backend_and_adds_none_meanwhile() {
    let mut rig = rig_with(&["10.0.0.1"], updates_hang);
    rig.desire([app("10.0.0.0/8", &["10.0.0.1", "10.0.0.2"])]);
    assert_eq!(rig.take_call_names(), ["update_listener"]);
    assert!(!rig.world.balancers["games-1"].is_serving(&service("app")));
    rig.unhang();
    assert_eq!(rig.take_call_names(), ["register"]);
}

#[test]
fn a_port_is_emptied_however_its_driver_falls_short() {
    let drivers: [fn(&Call) -> Option<Outcome>; 4] = [
        |call| Some(call.refuse_all_but(&[], str::to_owned).err().unwrap_or_else(|| success(call))),
        |call| Some(if is_update(call) { Outcome::failed("no") } else { success(call) }),
        |call| {
            let running = Outcome::Running { message: String::new(), retry_after: None };
            Some(if is_update(call) { running } else { success(call) })
        },
        |call| {
            let answer = Answer { unenforced: vec!["sourceRanges".into()], ..Answer::default() };
            Some(if is_update(call) { Outcome::Done(answer) } else { success(call) })
        },
    ];
    for (index, driver) in drivers.into_iter().enumerate() {
        let mut rig = rig_with(&["10.0.0.1"], driver);
        rig.desire([app("10.0.0.0/8", &["10.0.0.1"])]);
        (0..20).for_each(|_| rig.wait(1000));
        assert_eq!(listener(&rig).backends.all().count(), 0, "driver {index}");
        assert_eq!(rig.count("port-emptied"), 1, "driver {index}");

        rig.driver = |call| Some(success(call));
        rig.wait(20_000);
        assert!(listener(&rig).backends.wanted.values().any(|backend| backend.registered), "driver {index}");
        assert_eq!(rig.count("port-restored"), 1, "driver {index}");
    }
}

#[test]
fn a_wider_list_that_the_driver_fails_to_take_empties_nothing_but_may_be_in_force() {
    let mut rig = rig_with(&["10.0.0.1"], |call| Some(success(call)));
    rig.desire([app("10.1.0.0/16", &["10.0.0.1"])]);
    rig.driver = |call| Some(if is_update(call) { Outcome::failed("no answer") } else { success(call) });
    rig.desire([app("10.0.0.0/8", &["10.0.0.1"])]);
    assert_eq!(rig.count("port-emptied"), 0);
    rig.desire([app("10.1.0.0/16", &["10.0.0.1"])]);
    assert_eq!(rig.count("port-emptied"), 1);
}

#[test]
fn a_claim_that_asks_for_nothing_new_still_follows_its_pool() {
    let mut rig = rig_with(&["10.0.0.1"], |call| Some(success(call)));
    rig.desire([app("10.1.0.0/16,192.168.0.0/16", &["10.0.0.1"])]);
    for (pool, admitted) in [("10.0.0.0/8", "10.1.0.0/16"), ("192.168.1.0/24", "192.168.1.0/24")] {
        let every_port = EveryPort { source_ranges: pool.parse().unwrap(), ..EveryPort::default() };
        rig.desire([desired_pool(PoolSpec { every_port, ..pool_of(1, 50) })]);
        assert_eq!(listener(&rig).admitted().to_string(), admitted);
    }
}

#[test]
fn a_list_widens_only_once_the_backends_that_it_guarded_have_gone() {
    let mut rig = rig_with(&["10.0.0.1"], |call| Some(success(call)));
    rig.desire([app("10.0.0.0/8", &["10.0.0.1"])]);
    rig.take_call_names();
    rig.driver = |call| (!matches!(call.op, Op::Deregister(..))).then(|| success(call));
    rig.desire([app("", &[])]);
    assert_eq!(rig.take_call_names(), ["deregister"]);
    rig.unhang();
    assert_eq!(rig.take_call_names(), ["update_listener"]);
}

#[test]
fn a_wider_list_that_is_taken_back_before_it_is_recorded_gets_none_of_the_later_backends() {
    let mut rig = rig_with(&[], |call| {
        let is_restricted = call.balancer.listeners.values().all(|it| !it.admitted().admit_everyone());
        assert!(is_restricted || !matches!(call.op, Op::Register(..)));
        Some(success(call))
    });
    rig.desire([app("10.0.0.0/8", &[])]);
    rig.held_up = Some(Stream::Balancer("games-1".into()));
    rig.desire([app("", &[])]);
    rig.desire([app("10.0.0.0/8", &["10.0.0.1"])]);
    rig.take_call_names();
    rig.release_with_view(rig.world.clone());
    assert_eq!(rig.take_call_names(), ["register"]);
}

#[test]
fn a_copy_knows_which_ranges_a_widening_port_had() {
    let mut rig = rig_with(&["10.0.0.1"], |call| Some(success(call)));
    rig.desire([app("10.1.0.0/16", &["10.0.0.1"])]);
    rig.driver = updates_hang;
    rig.desire([app("10.0.0.0/8", &["10.0.0.1"])]);
    let copy = rig.world.balancers["games-1"].copy();
    let recovered = Listener::new(copy.grants.into_values().next().unwrap(), copy.stamp);
    assert_eq!(recovered.admitted().to_string(), "10.1.0.0/16");
}

#[test]
fn a_list_that_only_a_lost_leader_saw_confirmed_widens_after_its_strays_have_gone() {
    let mut rig = rig_with(&[], updates_hang);
    rig.desire([app("10.0.0.0/8", &[])]);
    rig.hanging.clear();
    rig.recover();
    rig.driver = |call| match call.op {
        Op::Deregister(..) => None,
        Op::TakeInventory => {
            let listed = Listed { backends: Some(["10.0.0.9:80".into()].into()), ..Listed::default() };
            let inventory = Some(Inventory { address: None, listeners: [(tcp(80).wanted, listed)].into() });
            Some(Outcome::Done(Answer { inventory, ..Answer::default() }))
        }
        _ => Some(success(call)),
    };
    rig.desire([desired_pool(pool_of(1, 50)), app("", &[]), listed()]);
    assert_eq!(rig.take_call_names(), ["survey", "deregister"]);
    rig.unhang();
    assert_eq!(rig.take_call_names(), ["update_listener"]);
}
