use berth_store::{Archive, Error, Link, Query, Record};

use crate::fixture::*;

#[test]
fn records_survive_reopening() {
    let (folder, log) = new_log();
    let identity = log.archive().identity().clone();
    close(&log);
    for last in [10, 20, 30] {
        let opened = open(folder.path());
        assert_eq!((opened.records, opened.damage), (records(1..=last - 10), None));
        assert_eq!(*opened.log.archive().identity(), identity);
        append(&opened.log, last - 9..=last);
        close(&opened.log);
    }
    let verified = Archive::open(folder.path()).unwrap().verify().unwrap();
    assert_eq!((verified.records, verified.head.seq, verified.lost), (30, 30, vec![]));
}

#[test]
fn appends_that_wait_together_share_a_commit_and_keep_their_order() {
    let (_folder, log) = new_log();
    let status = log.status();
    // The writer cannot report a commit while the status is being read, so appends pile up.
    let held = status.borrow();
    let waiting: Vec<_> = (1..=200).map(|seq| log.append(vec![record(seq)])).collect();
    drop(held);
    let mut heads = Vec::new();
    for (durable, seq) in waiting.into_iter().zip(1..) {
        durable.wait_blocking().unwrap();
        let head = status.borrow().head.seq;
        assert!(head >= seq, "record {seq} was acknowledged before it was written");
        heads.push(head);
    }
    heads.dedup();
    assert!(heads.len() <= 2, "the commits ended at {heads:?}");
    assert_eq!(everything(&log.archive()), records(1..=200));
}

#[test]
fn large_records_are_sealed_without_being_asked() {
    let (folder, log) = new_log();
    let large: Vec<_> = (1..=5).map(|seq| Record { payload: vec![seq as u8; 400_000], ..record(seq) }).collect();
    large.iter().for_each(|record| log.append(vec![record.clone()]).wait_blocking().unwrap());
    close(&log);
    assert!(folder.path().join(segment_name(1, 3)).exists());
    assert!(open(folder.path()).records == large);
}

#[test]
fn tags_and_ranges_find_sealed_and_live_records() {
    let (_folder, log) = long_log();
    let find = |range, tags: &[&str]| {
        scan(&log.archive(), &Query { range, tags: tags.iter().map(|tag| tag.to_string()).collect() })
    };
    assert_eq!(find(1..=150, &["third:0"]), records((3..=150).step_by(3)));
    assert_eq!(find(25..=130, &["third:0", "half:0"]), records((30..=130).step_by(6)));
    assert_eq!(find(60..=61, &[]), records(60..=61));
    assert_eq!(find(133..=133, &[]), records([133]));
    assert_eq!(find(1..=150, &["unknown"]), []);
}

#[test]
fn a_start_gets_the_newest_snapshot_and_only_what_follows_it() {
    let (folder, log) = long_log();
    let at = |seq| log.archive().snapshot_at(seq).unwrap().map(|snapshot| snapshot.link.seq);
    assert_eq!([at(29), at(30), at(89), at(500)], [None, Some(30), Some(60), Some(90)]);
    close(&log);
    let opened = open(folder.path());
    assert_eq!(opened.snapshot.unwrap().state, b"90");
    assert_eq!(opened.records, records(91..=150));
}

#[test]
fn a_time_gives_the_last_record_up_to_it() {
    let (_folder, log) = long_log();
    for (time, seq) in [(9, 0), (10, 1), (305, 30), (310, 31), (455, 45), (1205, 120), (1339, 133), (9999, 150)] {
        assert_eq!(log.archive().seq_at(time).unwrap(), seq, "at {time}");
    }
}

#[test]
fn a_link_is_found_only_in_its_own_chain() {
    let (_folder, log) = new_log();
    append(&log, 1..=5);
    let link = log.archive().head();
    assert_eq!(link.to_string().parse(), Ok(link));
    for _ in ["live", "sealed"] {
        append(&log, log.archive().head().seq + 1..=log.archive().head().seq + 5);
        assert!(log.archive().contains(link));
        assert!(!log.archive().contains(Link { hash: [7; 32], ..link }));
        assert!(!log.archive().contains(Link { seq: 99, ..link }));
        log.seal().wait_blocking().unwrap();
    }
}

#[test]
fn a_declared_gap_is_a_known_loss_and_any_other_is_damage() {
    for (skipped, outcome) in [(4, Ok(vec![(6, 9)])), (0, Err(6))] {
        let (folder, log) = new_log();
        append(&log, 1..=5);
        log.append(vec![Record { skipped, ..record(10) }]).wait_blocking().unwrap();
        close(&log);
        match Archive::open(folder.path()).unwrap().verify() {
            Err(Error::Damaged { seq, .. }) => assert_eq!(Err(seq), outcome),
            verified => assert_eq!(Ok(verified.unwrap().lost), outcome),
        }
    }
}

#[test]
fn a_closed_log_acknowledges_nothing() {
    let (_folder, log) = new_log();
    close(&log);
    assert!(matches!(log.append(records([1])).wait_blocking(), Err(Error::Closed)));
}
