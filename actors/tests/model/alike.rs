//! One pod behind many ports: its change takes few records, and means what one for each port would.

use std::collections::BTreeSet;

use berth_actors::model::balancer::{Op, Outcome};
use berth_actors::model::{DesiredPort, Entry, World, tag};
use berth_actors::replay::Verifier;

use crate::fixture::*;
use crate::rig::Rig;

fn ports(count: u16) -> Vec<DesiredPort> {
    (8000..8000 + count).map(tcp).collect()
}

fn rig_with(count: u16, backends: &[&str]) -> Rig {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.pacing.concurrency = 200;
    rig.desire([claim_with_backends(request("app", &ports(count)), backends)]);
    rig
}

/// The records of replacing one backend with another.
fn replacement(count: u16) -> Vec<Entry> {
    let mut rig = rig_with(count, &["a", "b"]);
    let before = rig.appends.len();
    rig.desire([claim_with_backends(request("app", &ports(count)), &["a", "c"])]);
    rig.appends[before..].concat()
}

#[test]
fn a_change_behind_fifty_ports_takes_as_many_records_as_behind_one() {
    let kinds = |entries: &[Entry]| entries.iter().map(|entry| entry.event.describe().0).collect::<Vec<_>>();
    let [narrow, wide] = [1, 50].map(replacement);
    assert_eq!(kinds(&wide), ["members-changed", "backend-deregistered", "backend-registered"]);
    assert_eq!(kinds(&narrow), kinds(&wide));
    for entry in &wide {
        assert_eq!(entry.event.of_balancer().len(), 50);
        assert!((8000..8050).all(|port| entry.tags.contains(&tag::port(port))));
        assert_eq!(Entry::from_record(&entry.to_record()).unwrap(), *entry);
    }
}

#[test]
fn each_backend_has_an_id_of_its_own() {
    let rig = rig_with(50, &["a", "b"]);
    let backends = rig.world.balancers["games-1"].all_backends().flat_map(|(_, backends)| backends.wanted.values());
    assert_eq!(backends.map(|backend| &backend.id).collect::<BTreeSet<_>>().len(), 100);
}

#[test]
fn a_port_whose_call_fails_is_not_recorded_with_the_others() {
    let mut rig = rig_with(3, &[]);
    rig.driver = |call| match &call.op {
        Op::Register(Some(key), _) if key.port == 8001 => Some(Outcome::failed("busy")),
        _ => Some(success(call)),
    };
    rig.desire([claim_with_backends(request("app", &ports(3)), &["a"])]);
    let backends = rig.world.balancers["games-1"].all_backends().flat_map(|(_, backends)| backends.wanted.values());
    assert_eq!(backends.map(|backend| backend.registered).collect::<Vec<_>>(), [true, false, true]);
}

#[test]
fn such_records_replay_to_the_same_decisions() {
    let mut rig = rig_with(5, &["a", "b"]);
    rig.desire([claim_with_backends(request("app", &ports(4)), &["b", "c"])]);
    let (mut world, mut verifier) = (World::default(), Verifier::default());
    for entry in rig.appends.iter().flatten() {
        verifier.check(&world, entry).unwrap();
        world.fold(&entry.to_record()).unwrap();
    }
    verifier.finish().unwrap();
    assert_eq!(world, rig.world);
}

#[test]
fn a_listener_follows_any_sequence_of_wishes() {
    let names: Vec<_> = (0..40).map(|host| format!("host-{host:02}")).collect();
    for seed in 0..20 {
        let (mut rng, mut rig) = (fastrand::Rng::with_seed(seed), rig_with(2, &[]));
        for _ in 0..20 {
            let wanted: Vec<_> = names.iter().map(String::as_str).filter(|_| rng.u8(..10) > 0).collect();
            if rng.u8(..5) == 0 {
                rig.recover();
                rig.desire([
                    desired_pool(pool_of(1, 50)),
                    claim_with_backends(request("app", &ports(2)), &["other"]),
                    listed(),
                ]);
            }
            rig.desire([claim_with_backends(request("app", &ports(2)), &wanted)]);
            for (_, backends) in rig.world.balancers["games-1"].all_backends() {
                let registered =
                    backends.wanted.values().filter(|it| it.registered).map(|it| it.address.as_deref().unwrap());
                assert_eq!(registered.collect::<Vec<_>>(), wanted, "seed {seed}");
            }
        }
    }
}

#[test]
fn answers_wait_for_those_about_the_other_ports_but_not_for_long() {
    let mut rig = rig_with(3, &[]);
    rig.driver = |call| call.op.listener().is_none_or(|key| key.port != 8002).then(|| success(call));
    rig.desire([claim_with_backends(request("app", &ports(3)), &["a"])]);
    assert_eq!(rig.count("backend-registered"), 0);
    rig.unhang();
    assert_eq!(rig.count("backend-registered"), 1);

    rig.desire([claim_with_backends(request("app", &ports(3)), &[])]);
    rig.wait(50);
    let leaving = rig.world.balancers["games-1"].all_backends().map(|(_, backends)| backends.leaving.len());
    assert_eq!(leaving.collect::<Vec<_>>(), [0, 0, 1]);
}

#[test]
fn a_change_of_very_many_backends_takes_several_commits() {
    let names: Vec<_> = (0..120).map(|host| format!("host-{host}")).collect();
    let mut rig = rig_with(50, &[]);
    rig.driver = |_| None;
    let before = rig.appends.len();
    rig.desire([claim_with_backends(
        request("app", &ports(50)),
        &names.iter().map(String::as_str).collect::<Vec<_>>(),
    )]);
    let ports_in = |entries: &Vec<Entry>| entries.iter().map(|entry| entry.event.of_balancer().len()).sum::<usize>();
    assert_eq!(rig.appends[before..].iter().map(ports_in).collect::<Vec<_>>(), [17, 17, 16]);
}
