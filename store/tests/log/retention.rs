use std::fs;
use std::time::Duration;

use berth_store::{Archive, Error, Record, Retention, Share, Worth};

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
    log.prune(Retention::default(), NOW, &one_tenant).unwrap();
    assert_eq!(everything(&log.archive()), records(1..=150));
    assert_eq!(log.archive().complete_from().unwrap(), None);
}

#[test]
fn old_history_goes_up_to_a_snapshot() {
    let (folder, log) = long_log();
    log.prune(by_age(800), NOW, &one_tenant).unwrap();
    close(&log);
    for archive in [log.archive(), Archive::open(folder.path()).unwrap()] {
        assert_eq!(everything(&archive), records(61..=150));
        assert_eq!(archive.complete_from().unwrap(), Some((60, 600)));
        assert_eq!((archive.seq_at(599).unwrap(), archive.seq_at(605).unwrap()), (0, 60));
        assert_eq!(archive.verify().unwrap().lost, []);
    }
}

#[test]
fn size_holds_and_lasting_records_go_last() {
    let (folder, log) = long_log();
    snapshot(&log);
    let max_bytes = log.size() * 2 / 3;
    let pruned = log.prune(by_size(max_bytes), NOW, &one_tenant).unwrap();
    assert!(pruned.is_cut_by_size && log.size() <= max_bytes, "{pruned:?} {}", log.size());
    close(&log);
    let archive = open(folder.path()).log.archive();
    let (start, _) = archive.complete_from().unwrap().unwrap();
    let left = everything(&archive);
    assert!(left.len() < 150 && left.ends_with(&records(start + 1..=150)));
    assert!(records((10..=90).step_by(10)).iter().all(|lasting| left.contains(lasting)));
    assert_eq!((archive.last_gap().unwrap(), archive.verify().unwrap().lost), (None, Vec::new()));
}

#[test]
fn age_takes_thinned_records_too() {
    let (_folder, log) = long_log();
    log.prune(by_size(log.size() * 2 / 3), NOW, &one_tenant).unwrap();
    assert!(everything(&log.archive()).contains(&record(10)));
    log.prune(by_age(500), NOW, &one_tenant).unwrap();
    assert_eq!(everything(&log.archive()), records(91..=150));
}

#[test]
fn lasting_records_that_do_not_fit_leave_a_gap() {
    let (folder, log) = long_log();
    log.prune(by_size(0), NOW, &one_tenant).unwrap();
    close(&log);
    let opened = open(folder.path());
    assert_eq!((opened.records, opened.damage), (records(91..=150), None));
    let archive = opened.log.archive();
    assert_eq!(everything(&archive), records(91..=150));
    assert_eq!((archive.last_gap().unwrap(), archive.complete_from().unwrap()), (Some(90), Some((90, 900))));
}

#[test]
fn a_noisy_tenant_does_not_push_out_a_quiet_ones_records() {
    let (_folder, log) = new_log();
    let is_quiet = |seq: u64| seq % 100 == 7;
    let share_of = |record: &Record| Share { worth: Worth::Usual, tenant: is_quiet(record.seq).to_string() };
    for last in (100..=1000).step_by(100) {
        log.append(records(last - 99..=last)).wait_blocking().unwrap();
        snapshot(&log);
        log.prune(by_size(60_000), NOW, &share_of).unwrap();
        assert!(log.size() <= 60_000, "{}", log.size());
    }
    let (quiet, noisy): (Vec<_>, Vec<_>) = everything(&log.archive()).into_iter().partition(|it| is_quiet(it.seq));
    assert_eq!(quiet, records((7..1000).step_by(100)));
    assert!(noisy.len() < 400, "{}", noisy.len());
}

#[test]
fn a_crash_while_pruning_shows_no_record_twice() {
    let (folder, log) = long_log();
    let paths = log_files(folder.path()).into_iter().map(|name| folder.path().join(name));
    let whole: Vec<_> = paths.map(|path| (fs::read(&path).unwrap(), path)).collect();
    // The age is too short for thinned files to be merged, which comes only after the removals.
    log.prune(Retention { max_bytes: log.size() - 1, ..by_age(2000) }, NOW, &one_tenant).unwrap();
    close(&log);
    for (bytes, path) in whole {
        fs::write(path, bytes).unwrap();
    }
    assert_eq!(everything(&open(folder.path()).log.archive()), records(1..=150));
}

#[test]
fn lasting_records_outlive_the_loss_of_the_only_snapshot() {
    let (folder, log) = long_log();
    let only_lasting = |record: &Record| {
        let worth = if record.seq.is_multiple_of(10) { Worth::Lasting } else { Worth::Passing };
        Share { worth, tenant: String::new() }
    };
    log.prune(by_size(6000), NOW, &only_lasting).unwrap();
    close(&log);
    fs::write(folder.path().join(format!("{:016}.snap", 90)), "rotten").unwrap();
    let opened = open(folder.path());
    assert_eq!(opened.damage.unwrap().lost_up_to, Some(150));
    opened.log.append(vec![Record { skipped: 159, ..record(160) }]).wait_blocking().unwrap();
    for _ in ["before pruning", "after"] {
        snapshot(&opened.log);
        let lasting = everything(&opened.log.archive()).into_iter().filter(|record| record.seq.is_multiple_of(10));
        assert_eq!(lasting.collect::<Vec<_>>(), records((10..=90).step_by(10).chain([160])));
        opened.log.prune(by_size(6000), NOW, &only_lasting).unwrap();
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
