//! Backends that a driver has and the log lacks, as after a leader was lost.

use berth_actors::model::balancer::{Answer, Inventory, Listed, Op, Outcome};
use berth_actors::{Call, Desired};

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

fn desire_again(rig: &mut Rig) {
    rig.desire([desired_pool(pool_of(1, 50)), claim_with_backends(request("app", &[tcp(80)]), &[KNOWN]), listed()]);
}

fn removals(rig: &Rig) -> Vec<String> {
    rig.calls.iter().filter(|op| matches!(op, Op::Deregister(..))).map(ToString::to_string).collect()
}

#[test]
fn a_failover_removes_an_unknown_backend_even_if_the_new_leader_restarts_first() {
    let mut rig = rig_with(&[KNOWN]);
    rig.fail_over();
    rig.restart();
    desire_again(&mut rig);
    assert!(removals(&rig).concat().contains(STRAY), "{:?}", rig.calls);
    assert_eq!(rig.take_call_names(), ["survey", "deregister"]);

    rig.take_inventory("games-1");
    assert_eq!(rig.take_call_names(), ["survey"]);
}

#[test]
fn a_backend_that_was_seen_while_the_log_was_whole_is_never_removed() {
    let mut rig = rig_with(&[KNOWN]);
    rig.take_inventory("games-1");
    assert_eq!(rig.take_call_names(), ["survey"]);
    rig.fail_over();
    desire_again(&mut rig);
    assert_eq!(rig.take_call_names(), ["survey"]);
}

#[test]
fn a_listener_that_opens_only_after_the_failover_loses_its_strays_too() {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.driver = |call| (!matches!(call.op, Op::CreateListener(_))).then(|| success(call));
    desire_again(&mut rig);
    rig.fail_over();
    rig.driver = lists_a_stray;
    desire_again(&mut rig);
    assert!(matches!(&removals(&rig)[..], [only] if only.contains(STRAY)), "{:?}", rig.calls);
}

#[test]
fn a_stale_log_registers_a_backend_only_once_the_cluster_has_named_it_again() {
    let mut rig = rig_with(&[KNOWN]);
    rig.driver = |call| Some(success(call));
    rig.recover();
    let mut without_backends = claim("app", &[tcp(80)]);
    let Desired::Claim(_, Some(claim), _) = &mut without_backends else { unreachable!() };
    claim.backends.clear();
    rig.desire([desired_pool(pool_of(1, 50)), without_backends, listed()]);
    assert!(!rig.take_call_names().contains(&"register"));

    desire_again(&mut rig);
    assert!(rig.take_call_names().contains(&"register"));
}
