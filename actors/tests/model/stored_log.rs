//! A data folder that an earlier build wrote must open whole, and replay.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use berth_actors::model::balancer::{Op, Outcome};
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{Entry, PortRules, Seq, World};
use berth_actors::replay::{self, Verifier};
use berth_store::{Log, Query, Snapshot};

use crate::fixture::*;
use crate::rig::Rig;

/// Each folder in it is a log. `log` is from 0.1.0.
const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/model/stored");
/// The head of each release's log, whose hash vouches for every record.
const RELEASED: [(&str, &str); 1] = [("log", "53:881465f931a19b9a9acc59111a02a3fc0ac79b619c5b1a8fb2368a881aca58ee")];
const OWNER: &str = "cluster";

/// At the snapshot there are backends, a cooling port, a failing removal and a waiting claim.
fn write_log(path: &Path) {
    let rules = PortRules { max_listeners: 4, ..PortRules::default() };
    let mut rig = Rig::new(PoolSpec { rules, ..pool_of(1, 4) });
    let game = |backend| claim_with_backends(request("game", &[tcp(80), udp(80)]), &[backend]);
    rig.desire([claim("first", &[tcp(80)]), game("10.0.0.1"), claim("huge", &udp_run(1, 5))]);
    rig.driver =
        |call| Some(if matches!(call.op, Op::Deregister(..)) { Outcome::failed("busy") } else { success(call) });
    rig.desire([deleted("first"), game("10.0.0.2")]);
    let covered = rig.world.clone();
    rig.driver = |call| Some(success(call));
    rig.wait(600_000);
    rig.desire([claim("web", &[http("shop", "/")])]);

    let log = Log::open(path, OWNER).unwrap().log;
    for entries in &rig.appends {
        log.append(entries.iter().map(Entry::to_record).collect()).wait_blocking().unwrap();
        if log.archive().head().seq == covered.seq {
            let link = log.seal().wait_blocking().unwrap();
            log.save_snapshot(&Snapshot { link, time: covered.time, state: covered.to_snapshot() }).unwrap();
        }
    }
    log.close().wait_blocking().unwrap();
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => fs::write(to.join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap(),
        }
    }
}

#[test]
fn the_stored_log_opens_whole_and_replays() {
    let added = new_samples().map(|name| Path::new(STORED).join(format!("log-{name}")));
    if let Some(added) = added.filter(|added| !added.exists()) {
        write_log(&added);
    }
    let paths = fs::read_dir(STORED).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_dir()).for_each(|path| check_log(&path));
}

#[test]
fn a_log_that_this_build_writes_opens_whole_and_replays() {
    let folder = tempfile::tempdir().unwrap();
    write_log(folder.path());
    check_log(folder.path());
}

#[test]
fn the_log_of_each_release_is_unchanged() {
    for (name, head) in RELEASED {
        let folder = tempfile::tempdir().unwrap();
        copy(&Path::new(STORED).join(name), folder.path());
        assert_eq!(Log::open(folder.path(), OWNER).unwrap().log.archive().head().to_string(), head);
    }
}

fn check_log(stored: &Path) {
    let folder = tempfile::tempdir().unwrap();
    copy(stored, folder.path());
    let opened = Log::open(folder.path(), OWNER).unwrap();
    assert_eq!(opened.damage, None);
    assert!(opened.snapshot.is_some() && !opened.records.is_empty());
    let started = replay::start(opened.snapshot.as_ref(), &opened.records).unwrap();
    let listeners: Vec<_> = started.balancers["games-1"].listeners.keys().map(ToString::to_string).collect();
    assert_eq!(listeners, ["80/HTTP shop/", "81/TCP", "81/UDP"]);

    let (archive, mut world, mut verifier) = (opened.log.archive(), World::default(), Verifier::default());
    let scanned = archive.scan(&Query::after(0), |record| {
        verifier.check(&world, &replay::decode(record).unwrap()).unwrap();
        replay::fold(&mut world, record).unwrap();
        assert_eq!(replay::world_at(&archive, record.seq).unwrap(), world);
        ControlFlow::<()>::Continue(())
    });
    assert_eq!((scanned.unwrap(), verifier.finish().is_ok()), (None, true));
    assert!(verifier.checked + verifier.skipped > 10);
    assert_eq!(archive.verify().unwrap().records, world.seq);
    assert_eq!([&started, &replay::world_at(&archive, Seq::MAX).unwrap()], [&world, &world]);
}

#[test]
fn the_verifier_finds_a_decision_that_the_rules_would_not_make() {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.desire([claim("app", &[tcp(80)])]);
    let mut entries = rig.appends.concat();
    let dropped = entries.remove(entries.iter().position(|entry| entry.event.describe().0 == "port-granted").unwrap());
    let (mut world, mut verifier) = (World::default(), Verifier::default());
    let difference = entries.iter().find_map(|entry| {
        let difference = verifier.check(&world, entry).err();
        world.apply(&entry.event, entry.meta);
        difference
    });
    assert_eq!(difference.unwrap().recomputed, Some(dropped));
}
