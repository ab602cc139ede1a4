//! No input makes a record, or a balancer's copy in the cluster, too large.

use std::sync::Arc;

use berth_actors::Desired;
use berth_actors::model::balancer::{Answer, Grant, Outcome};
use berth_actors::model::{BackendSpec, DesiredPort, Entry, Numbers, Settings, budget};

use crate::fixture::*;
use crate::rig::Rig;

#[test]
fn a_change_of_many_large_members_is_split_over_small_records() {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.driver = |call| call.op.backend().is_none().then(|| success(call));
    let addresses: Vec<_> = (0..5000).map(|host| format!("host-{host}")).collect();
    let mut desired =
        claim_with_backends(request("app", &[tcp(80)]), &addresses.iter().map(String::as_str).collect::<Vec<_>>());
    let Desired::Claim(_, Some(claim), _) = &mut desired else { unreachable!() };
    let spec =
        BackendSpec { parameters: Arc::new([("key".into(), "x".repeat(16 << 10))].into()), ..BackendSpec::default() };
    let wanted = &mut claim.backends[0].wanted;
    *wanted = Arc::new(wanted.targets().map(|target| (target.clone(), spec.clone())).collect());
    rig.desire([desired]);

    assert_eq!(rig.world.balancers["games-1"].listeners[&tcp(80).wanted].backends.wanted.len(), 5000);
    let largest = rig.appends.iter().flatten().map(Entry::to_record).map(|record| record.payload.len()).max();
    assert!(largest.unwrap() < 2 << 20, "{largest:?}");
}

/// etcd's limit.
const MAX_OBJECT_BYTES: usize = 1536 << 10;

fn ports(count: u16, setting_bytes: usize) -> Vec<DesiredPort> {
    let other = [("setting".to_owned(), "1".repeat(setting_bytes))].into();
    let settings = Settings { source_ranges: "10.0.0.0/8".parse().unwrap(), other, ..Settings::default() };
    (1..=count).map(|port| DesiredPort { settings: settings.clone(), ..tcp(port) }).collect()
}

#[test]
fn a_claim_that_a_balancer_has_no_bytes_for_goes_to_another() {
    let mut rig = Rig::new(pool_of(5, 1000));
    rig.desire([claim("a", &ports(150, 4000)), claim("b", &ports(150, 4000)), claim("small", &[tcp(80)])]);
    assert!(rig.endpoints("a")[0].starts_with("games-1 ") && rig.endpoints("b")[0].starts_with("games-2 "));
    assert_eq!((rig.endpoints("small").len(), rig.world.balancers.len()), (1, 2));
}

#[test]
fn an_edit_waits_for_bytes_while_small_claims_can_still_change() {
    let mut rig = Rig::new(pool_of(1, 1000));
    rig.desire([claim("a", &ports(200, 0)), claim("b", &ports(200, 0)), claim("small", &ports(1, 0))]);
    rig.desire([claim("a", &ports(200, 3900)), claim("b", &ports(200, 3900))]);
    rig.desire([claim("small", &ports(1, 40_000))]);
    let setting_bytes = |rig: &Rig, name| {
        let (_, listener) = rig.world.balancers["games-1"].listeners_of(&service(name)).next().unwrap();
        listener.grant.desired.settings.other["setting"].len()
    };
    assert_eq!(["a", "b", "small"].map(|name| setting_bytes(&rig, name)), [3900, 0, 40_000]);
    assert!(!budget::allows_edit(&rig.world.balancers["games-1"], &request("b", &ports(200, 3900)), &Numbers::Any));
    rig.desire([deleted("a")]);
    assert_eq!(setting_bytes(&rig, "b"), 3900);
}

#[test]
fn no_order_of_claims_and_edits_makes_a_copy_that_must_be_cut() {
    for seed in 0..10 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new(pool_of(2, 1000));
        for _ in 0..10 {
            let mut change = |_| claim(&format!("app-{}", rng.u8(..6)), &ports(rng.u16(1..25), rng.usize(..40_000)));
            rig.desire([(); 3].map(&mut change));
            for balancer in rig.world.balancers.values() {
                assert!(budget::fitted(balancer.copy()) == balancer.copy(), "seed {seed}");
            }
        }
    }
}

#[test]
fn a_copy_fits_whatever_handles_the_driver_gives_and_keeps_every_owner() {
    let mut rig = Rig::new(pool_of(1, 1000));
    rig.driver =
        |_| Some(Outcome::Done(Answer { handle: [("id".into(), "x".repeat(8000))].into(), ..Answer::default() }));
    rig.desire([claim("a", &ports(300, 10))]);
    let whole = rig.world.balancers["games-1"].copy();
    let copy = budget::fitted(whole.clone());
    assert!(budget::size_of_copy(&whole) > MAX_OBJECT_BYTES && budget::size_of_copy(&copy) < MAX_OBJECT_BYTES);
    assert!(
        whole
            .grants
            .iter()
            .all(|(key, grant)| copy.grants[key].desired == grant.desired && copy.grants[key].id == grant.id)
    );
}

#[test]
fn a_claim_from_before_the_budget_is_cut_from_the_copy_without_opening_its_ports() {
    let mut rig = Rig::new(pool_of(1, 1000));
    rig.desire([claim("small", &ports(1, 10))]);
    let mut whole = rig.world.balancers["games-1"].copy();
    let small = whole.grants[&tcp(1).wanted].clone();
    for ask in ports(11, 200_000).into_iter().skip(1) {
        whole.grants.insert(ask.wanted.clone(), Arc::new(Grant { desired: ask, ..(*small).clone() }));
    }
    let copy = budget::fitted(whole);
    assert!(budget::size_of_copy(&copy) < MAX_OBJECT_BYTES);
    assert_eq!(copy.grants[&tcp(1).wanted], small);
    assert!(
        copy.grants.len() == 11
            && copy.grants.values().all(|grant| !grant.desired.settings.source_ranges.admit_everyone())
    );
}
