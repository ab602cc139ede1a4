use std::fs;
use std::time::Duration;

use berth_store::{Archive, Error, Query, Record, Retention};

use crate::fixture::*;

const NOW: i64 = 1500;

fn by_age(millis: u64) -> Retention {
    Retention { max_age: Duration::from_millis(millis), ..Retention::default() }
}

fn by_size(max_bytes: u64) -> Retention {
    Retention { max_bytes, ..Retention::default() }
}

#[test]
fn history_within_the_limits_stays() {
    let (_folder, log) = long_log();
    log.prune(Retention::default(), NOW).unwrap();
    assert_eq!(everything(&log.archive()), records(1..=150));
    assert_eq!(log.archive().complete_from().unwrap(), None);
}

#[test]
fn old_history_goes_up_to_a_snapshot() {
    let (folder, log) = long_log();
    log.prune(by_age(800), NOW).unwrap();
    close(&log);
    for archive in [log.archive(), Archive::open(folder.path()).unwrap()] {
        assert_eq!(everything(&archive), records(61..=150));
        assert_eq!(archive.complete_from().unwrap(), Some((60, 600)));
        assert_eq!((archive.seq_at(599).unwrap(), archive.seq_at(605).unwrap()), (0, 60));
        assert_eq!(archive.verify().unwrap().lost, []);
    }
}

#[test]
fn size_takes_no_more_than_it_must() {
    let (_folder, log) = long_log();
    log.prune(by_size(log.size() - 1), NOW).unwrap();
    assert_eq!(everything(&log.archive()), records([10, 20, 30].into_iter().chain(31..=150)));
}

#[test]
fn lasting_records_outlive_the_size_limit_but_not_the_age() {
    let (folder, log) = long_log();
    log.prune(by_size(0), NOW).unwrap();
    close(&log);
    let opened = open(folder.path());
    assert_eq!((opened.records, opened.damage), (records(91..=150), None));
    let archive = opened.log.archive();
    assert_eq!(everything(&archive), records((10..=90).step_by(10).chain(91..=150)));
    assert_eq!(scan(&archive, &Query { range: 1..=92, tags: vec!["third:0".into()] }), records([30, 60, 90]));
    assert_eq!(archive.complete_from().unwrap(), Some((90, 900)));
    assert_eq!(archive.verify().unwrap().records, 69);

    opened.log.prune(by_age(800), NOW).unwrap();
    assert_eq!(everything(&opened.log.archive()), records([70, 80, 90].into_iter().chain(91..=150)));
}

#[test]
fn a_crash_while_pruning_shows_no_record_twice() {
    let (folder, log) = long_log();
    let path = folder.path().join(segment_name(1, 30));
    let whole = fs::read(&path).unwrap();
    log.prune(by_size(log.size() - 1), NOW).unwrap();
    close(&log);
    fs::write(path, whole).unwrap();
    assert_eq!(everything(&open(folder.path()).log.archive()), records(1..=150));
}

#[test]
fn lasting_records_outlive_the_loss_of_the_only_snapshot() {
    let (folder, log) = long_log();
    log.prune(by_size(0), NOW).unwrap();
    close(&log);
    fs::write(folder.path().join(format!("{:016}.snap", 90)), "rotten").unwrap();
    let opened = open(folder.path());
    assert_eq!(opened.damage.unwrap().lost_up_to, Some(150));
    opened.log.append(vec![Record { skipped: 159, ..record(160) }]).wait_blocking().unwrap();
    for _ in ["before pruning", "after"] {
        snapshot(&opened.log);
        assert_eq!(everything(&opened.log.archive()), records((10..=90).step_by(10).chain([160])));
        opened.log.prune(by_size(0), NOW).unwrap();
    }
}

#[test]
fn a_scrub_sets_a_rotten_file_aside_and_keeps_what_verifies() {
    let (folder, log) = long_log();
    assert_eq!(log.scrub().unwrap(), []);
    let name = segment_name(31, 60);
    spoil_record(&folder.path().join(&name), 43);
    let rotten = fs::read(folder.path().join(&name)).unwrap();
    assert!(matches!(log.archive().verify(), Err(Error::Damaged { seq: 43, file, .. }) if file == name));

    let found = log.scrub().unwrap();
    assert_eq!(fs::read(found[0].set_aside.join(&name)).unwrap(), rotten);
    assert_eq!(log.scrub().unwrap(), []);
    close(&log);
    for archive in [log.archive(), Archive::open(folder.path()).unwrap()] {
        assert_eq!(everything(&archive), records((1..=40).chain(61..=150)));
        assert_eq!(archive.verify().unwrap().lost, [(41, 60)]);
        assert_eq!(archive.complete_from().unwrap(), Some((60, 600)));
    }
}

#[test]
fn a_scrub_mends_the_index_of_a_file_that_no_snapshot_covers() {
    let (folder, log) = long_log();
    log.append(records(151..=155)).wait_blocking().unwrap();
    log.seal().wait_blocking().unwrap();
    let path = folder.path().join(log_files(folder.path()).pop().unwrap());
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, bytes).unwrap();

    assert_eq!(log.scrub().unwrap().len(), 1);
    assert_eq!(log.archive().verify().unwrap().lost, []);
    assert_eq!(everything(&log.archive()), records(1..=155));
}

fn log_files(folder: &std::path::Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| name.ends_with(".log")).collect();
    names.sort();
    names
}
