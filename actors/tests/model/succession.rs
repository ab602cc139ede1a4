//! When the backends that a claim no longer wants leave its listener.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_actors::model::balancer::Op;
use berth_actors::model::{OwnRanges, Target};
use berth_actors::{Desired, OldBackends};

use crate::fixture::*;
use crate::rig::Rig;

fn targets(addresses: &[&str]) -> Arc<BTreeSet<Arc<Target>>> {
    Arc::new(addresses.iter().map(|address| Arc::new(Target::Address((*address).into()))).collect())
}

/// With `None`, the claim's backends cannot be worked out.
fn app(wanted: Option<&[&str]>, old: OldBackends) -> Desired {
    let mut desired = claim_with_backends(request("app", &[tcp(80)]), wanted.unwrap_or_default());
    let Desired::Claim(_, Some(claim), _) = &mut desired else { unreachable!() };
    claim.old_backends.insert(POOL.into(), old);
    if wanted.is_none() {
        claim.backends.clear();
    }
    desired
}

/// Registrations hang from now on.
fn rig_with(backends: &[&str]) -> Rig {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.desire([app(Some(backends), OldBackends::default())]);
    rig.calls.clear();
    rig.driver = |call| (!matches!(call.op, Op::Register(..))).then(|| success(call));
    rig
}

fn take_calls(rig: &mut Rig) -> Vec<String> {
    rig.calls.drain(..).map(|op| format!("{} {}", op.name(), op.backend().unwrap().target)).collect()
}

#[test]
fn a_backend_that_still_serves_leaves_only_once_its_successor_is_registered() {
    let mut rig = rig_with(&["dead", "old"]);
    rig.desire([app(Some(&["new"]), OldBackends { still_serving: targets(&["old"]), ..OldBackends::default() })]);
    assert!(rig.hanging[0].is_urgent());
    assert_eq!(take_calls(&mut rig), ["deregister dead", "register new"]);
    rig.unhang();
    assert_eq!(take_calls(&mut rig), ["deregister old"]);
}

#[test]
fn it_leaves_at_once_if_another_is_registered_or_none_is_coming() {
    for wanted in [&["kept", "new"][..], &[]] {
        let mut rig = rig_with(&["kept", "old"]);
        rig.desire([app(Some(wanted), OldBackends { still_serving: targets(&["old"]), ..OldBackends::default() })]);
        assert!(take_calls(&mut rig).contains(&"deregister old".to_owned()), "{wanted:?}");
    }
}

#[test]
fn a_listener_whose_backends_are_unknown_loses_only_those_that_have_departed() {
    let mut rig = rig_with(&["gone", "kept"]);
    rig.desire([app(None, OldBackends { departed: targets(&["gone"]), ..OldBackends::default() })]);
    assert_eq!(take_calls(&mut rig), ["deregister gone"]);
}

#[test]
fn keeping_an_outgoing_backend_is_recorded() {
    let mut rig = rig_with(&["old"]);
    rig.desire([app(Some(&["new"]), OldBackends { still_serving: targets(&["old"]), ..OldBackends::default() })]);
    assert_eq!(rig.count("backends-kept"), 1);
}

#[test]
fn a_stale_logs_backend_is_kept_for_a_successor_unless_the_list_has_widened_since() {
    let behind = |ranges: &str, wanted: &[&str]| {
        let mut desired = app(Some(wanted), OldBackends { still_serving: targets(&["old"]), ..OldBackends::default() });
        let Desired::Claim(_, Some(claim), _) = &mut desired else { unreachable!() };
        claim.ranges = Some(OwnRanges::Exactly(ranges.parse().unwrap()));
        desired
    };
    for (later, is_kept) in [("10.1.1.0/24", true), ("10.0.0.0/8", false)] {
        let mut rig = Rig::new(pool_of(1, 50));
        rig.desire([behind("10.1.0.0/16", &["old"])]);
        let stale = rig.world.clone();
        rig.desire([behind(later, &[])]);
        rig.recover_from(stale);
        rig.desire([desired_pool(pool_of(1, 50)), behind(later, &["new"]), listed()]);
        let mut registered = rig.calls.iter().filter(|op| matches!(op, Op::Register(..)));
        assert_eq!(registered.any(|op| op.backend().unwrap().target.to_string() == "old"), is_kept, "{later}");
    }
}
