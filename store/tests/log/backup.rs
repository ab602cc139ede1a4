use std::fs;
use std::path::PathBuf;

use berth_store::{Archive, Error, Log, Retention, restore};
use tempfile::TempDir;

use crate::fixture::*;

fn back_up(log: &Log) -> (TempDir, PathBuf) {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("backup.tar");
    log.backup(fs::File::create(&path).unwrap()).unwrap();
    (scratch, path)
}

#[test]
fn a_backup_of_a_running_log_can_be_read_and_restored() {
    let (_folder, log) = long_log();
    let (scratch, backup) = back_up(&log);
    assert_eq!(everything(&Archive::open(&backup).unwrap()), records(1..=150));

    let into = scratch.path().join("restored");
    assert_eq!(restore(&backup, &into).unwrap().head, log.archive().head());
    let opened = open(&into);
    assert_eq!((opened.records, opened.damage), (records(91..=150), None));
    assert_eq!(opened.log.archive().identity(), log.archive().identity());
    append(&opened.log, 151..=155);
    assert_eq!(opened.log.archive().verify().unwrap().records, 155);
}

#[test]
fn thinned_history_and_known_losses_are_restored_as_they_were() {
    let (folder, log) = long_log();
    log.prune(Retention { max_bytes: log.size() - 1, ..Retention::default() }, 0, &one_tenant).unwrap();
    spoil_record(&folder.path().join(segment_name(61, 90)), 77);
    log.scrub().unwrap();
    let (scratch, backup) = back_up(&log);
    let into = scratch.path().join("restored");
    assert_eq!(restore(&backup, &into).unwrap().lost, [(76, 90)]);
    let restored = Archive::open(&into).unwrap();
    assert_eq!(restored.verify().unwrap(), log.archive().verify().unwrap());
    assert_eq!(everything(&restored), everything(&log.archive()));
}

#[test]
fn a_backup_that_is_cut_short_is_refused_and_creates_nothing() {
    let (_folder, log) = long_log();
    let (scratch, backup) = back_up(&log);
    let whole = fs::read(&backup).unwrap();
    let into = scratch.path().join("restored");
    let padding = whole.iter().rev().take_while(|byte| **byte == 0).count();
    for length in (0..whole.len() - padding).step_by(128) {
        fs::write(&backup, &whole[..length]).unwrap();
        let outcome = restore(&backup, &into);
        assert!(matches!(outcome, Err(Error::Damaged { .. } | Error::NotAStore(_))), "at {length}: {outcome:?}");
        assert!(!into.exists());
    }
}

#[test]
fn a_damaged_backup_is_refused_by_its_first_bad_record() {
    let (_folder, log) = long_log();
    let (scratch, backup) = back_up(&log);
    [140, 17].into_iter().for_each(|seq| spoil_record(&backup, seq));
    assert!(matches!(restore(&backup, &scratch.path().join("restored")), Err(Error::Damaged { seq: 17, .. })));
}

#[test]
fn a_restore_never_overwrites_a_log() {
    let (folder, log) = long_log();
    let (_scratch, backup) = back_up(&log);
    close(&log);
    let before = files(folder.path());
    assert!(matches!(restore(&backup, folder.path()), Err(Error::NotEmpty(_))));
    assert!(files(folder.path()) == before);
}
