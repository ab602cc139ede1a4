//! Backends that a driver has and the log lacks, as after a leader was lost.

use berth_actors::Call;
use berth_actors::model::balancer::{Answer, Inventory, Listed, Op, Outcome};

use crate::fixture::*;
use crate::rig::Rig;

const KNOWN: &str = "10.0.0.1:80";
const STRAY: &str = "10.0.0.2:80";

fn lists_a_stray(call: &Call) -> Option<Outcome> {
    let listed = Listed { backends: Some([KNOWN.into(), STRAY.into()].into()), ..Listed::default() };
    let inventory = Some(Inventory { address: None, listeners: [(tcp(80).wanted, listed)].into() });
    Some(if call.op == Op::TakeInventory {
        Outcome::Done(Answer { inventory, ..Answer::default() })
    } else {
        success(call)
    })
}

fn rig_with(backends: &[&str]) -> Rig {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.desire([claim_with_backends(request("app", &[tcp(80)]), backends)]);
    rig.take_call_names();
    rig.driver = lists_a_stray;
    rig
}

#[test]
fn only_a_sweep_removes_an_unknown_backend_and_only_once() {
    let mut rig = rig_with(&[KNOWN]);
    rig.take_inventory("games-1", false);
    assert_eq!(rig.take_call_names(), ["survey"]);

    rig.take_inventory("games-1", true);
    let calls = format!("{:?}", rig.calls);
    assert!(calls.contains(STRAY) && !calls.contains(KNOWN), "{calls}");
    assert_eq!(rig.take_call_names(), ["survey", "deregister"]);

    rig.take_inventory("games-1", false);
    assert_eq!(rig.take_call_names(), ["survey"]);
}

#[test]
fn a_sweep_that_finds_nothing_records_nothing() {
    let mut rig = rig_with(&[KNOWN, STRAY]);
    let before = rig.world.seq;
    rig.take_inventory("games-1", true);
    assert_eq!((rig.take_call_names(), rig.world.seq), (vec!["survey"], before));
}

#[test]
fn a_listener_that_opens_only_after_the_inventory_was_asked_for_loses_its_strays_too() {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.driver = |call| (!matches!(call.op, Op::CreateListener(_))).then(|| success(call));
    rig.desire([claim_with_backends(request("app", &[tcp(80)]), &[KNOWN])]);
    rig.take_inventory("games-1", true);

    rig.driver = lists_a_stray;
    rig.unhang();
    let removals: Vec<_> = rig.calls.iter().filter(|op| matches!(op, Op::Deregister(..))).collect();
    assert!(removals.len() == 1 && format!("{removals:?}").contains(STRAY), "{:?}", rig.calls);
}
