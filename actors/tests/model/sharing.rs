//! A past state points into the present one, and is the same for it.

use std::sync::Arc;

use berth_actors::model::balancer::StrayCheck;
use berth_actors::model::{Entry, Focus, ListenerKey, ObjectRef, Sharing, World};
use berth_actors::replay;
use berth_store::{Archive, Log, Snapshot};

use crate::fixture::*;
use crate::rig::Rig;

/// The log of two claims, with a snapshot half way, and the state at its end.
fn history(folder: &std::path::Path) -> (Archive, World) {
    let mut rig = Rig::new(pool_of(1, 50));
    let quiet = claim_with_backends(request("quiet", &[tcp(80)]), &["a", "b"]);
    let busy = |backends: &[&str]| claim_with_backends(request("busy", &[tcp(81), tcp(82)]), backends);
    rig.desire([quiet, busy(&["c", "d"])]);
    let covered = rig.world.clone();
    rig.desire([busy(&["c", "e"])]);
    rig.desire([busy(&["c", "f"])]);
    (stored(folder, &rig, &covered), rig.world)
}

/// The rig's log, with a snapshot of `covered`.
fn stored(folder: &std::path::Path, rig: &Rig, covered: &World) -> Archive {
    let log = Log::open(folder, "cluster").unwrap().log;
    for entries in &rig.appends {
        log.append(entries.iter().map(Entry::to_record).collect()).wait_blocking().unwrap();
        if log.archive().head().seq == covered.seq {
            let link = log.seal().wait_blocking().unwrap();
            log.save_snapshot(&Snapshot { link, time: covered.time, state: covered.to_snapshot() }).unwrap();
        }
    }
    log.archive()
}

#[test]
fn sharing_changes_no_past_state() {
    let folder = tempfile::tempdir().unwrap();
    let (archive, present) = history(folder.path());
    for seq in 1..=present.seq {
        let shared = replay::rebuild(&archive, None, seq, Sharing::new(vec![&present], None)).unwrap();
        assert_eq!(shared, replay::world_at(&archive, seq).unwrap(), "record {seq}");
    }
}

#[test]
fn what_has_not_changed_since_is_not_copied() {
    let folder = tempfile::tempdir().unwrap();
    let (archive, present) = history(folder.path());
    let past = replay::rebuild(&archive, None, present.seq - 3, Sharing::new(vec![&present], None)).unwrap();
    let listener = |world: &World, port| world.balancers["games-1"].listeners[&tcp(port).wanted].clone();
    assert!(Arc::ptr_eq(&listener(&past, 80), &listener(&present, 80)));

    let [then, now] = [&past, &present].map(|world| listener(world, 81).backends.wanted.clone());
    let are_shared: Vec<_> = then.values().zip(now.values()).map(|(then, now)| Arc::ptr_eq(then, now)).collect();
    assert_eq!(are_shared, [true, false]);
}

#[test]
fn a_focus_has_its_own_backends_whole_and_leaves_out_others() {
    let folder = tempfile::tempdir().unwrap();
    let (archive, present) = history(folder.path());
    let focus = |listener: &ListenerKey, _: &ObjectRef| listener.port == 82;
    for seq in 1..=present.seq {
        let focused = replay::rebuild(&archive, None, seq, Sharing::new(Vec::new(), Some(&focus))).unwrap();
        let backends = |world: &World, port| {
            world
                .balancers
                .get("games-1")
                .and_then(|it| it.backends(Some(&tcp(port).wanted)))
                .cloned()
                .unwrap_or_default()
        };
        assert_eq!(
            (focused.seq, backends(&focused, 82)),
            (seq, backends(&replay::world_at(&archive, seq).unwrap(), 82))
        );
        assert!(backends(&focused, 80).wanted.is_empty());
    }
}

#[test]
fn a_focus_misses_no_inventory_that_another_port_made_due() {
    let mut rig = Rig::new(pool_of(1, 50));
    let claim = || claim_with_backends(request("app", &[tcp(80)]), &["a"]);
    rig.desire([claim()]);
    let covered = rig.world.clone();
    rig.recover();
    rig.desire([desired_pool(pool_of(1, 50)), claim(), listed()]);

    let folder = tempfile::tempdir().unwrap();
    let archive = stored(folder.path(), &rig, &covered);
    let check = |world: World| world.balancers["games-1"].listeners[&tcp(80).wanted].stray_check;
    let checks = |focus: Option<&Focus>| {
        let at = |seq| replay::rebuild(&archive, None, seq, Sharing::new(Vec::new(), focus)).unwrap();
        (covered.seq..=rig.world.seq).map(at).map(check).collect::<Vec<_>>()
    };
    assert!(checks(None).contains(&StrayCheck::Due), "{:?}", checks(None));
    assert_eq!(checks(Some(&|_, _| false)), checks(None));
}
