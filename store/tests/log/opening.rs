use std::fs;

use berth_store::{Archive, Error, FORMAT, Log};
use sha2::{Digest, Sha256};

use crate::fixture::*;

#[test]
fn a_newer_format_is_refused_untouched() {
    let (folder, log) = long_log();
    close(&log);
    let format = FORMAT + 1;
    let checksum = hex::encode(Sha256::digest(format!("{format} an-id {OWNER}")));
    let identity = serde_json::json!({"format": format, "id": "an-id", "owner": OWNER, "checksum": checksum, "new": 1});
    fs::write(folder.path().join("store.json"), identity.to_string()).unwrap();
    let before = files(folder.path());
    assert!(
        matches!(Log::open(folder.path(), OWNER), Err(Error::NewerFormat { format: found, .. }) if found == format)
    );
    assert!(matches!(Archive::open(folder.path()), Err(Error::NewerFormat { .. })));
    assert!(files(folder.path()) == before);
}

#[test]
fn a_flipped_format_or_owner_is_damage() {
    for (sound, flipped) in [("\"format\": 1", "\"format\": 9"), (OWNER, "cluster-c")] {
        let (folder, log) = long_log();
        close(&log);
        let path = folder.path().join("store.json");
        fs::write(&path, fs::read_to_string(&path).unwrap().replace(sound, flipped)).unwrap();
        let opened = open(folder.path());
        assert_eq!(opened.damage.unwrap().lost_up_to, None);
        assert_eq!(opened.records, records(91..=150));
    }
}

#[test]
fn another_owner_is_refused_untouched() {
    let (folder, log) = long_log();
    close(&log);
    let before = files(folder.path());
    assert!(matches!(Log::open(folder.path(), "cluster-b"), Err(Error::OtherOwner { owner, .. }) if owner == OWNER));
    assert!(files(folder.path()) == before);
}

#[test]
fn a_folder_has_one_writer() {
    let (folder, log) = new_log();
    assert!(matches!(Log::open(folder.path(), OWNER), Err(Error::Locked(_))));
    assert!(matches!(Archive::open(folder.path()), Err(Error::Locked(_))));
    append(&log, 1..=5);
    close(&log);
    assert_eq!(open(folder.path()).records, records(1..=5));
}

#[test]
fn reading_a_stopped_folder_changes_nothing() {
    let (folder, log) = long_log();
    close(&log);
    let before = files(folder.path());
    assert_eq!(everything(&Archive::open(folder.path()).unwrap()), records(1..=150));
    assert!(files(folder.path()) == before);
}

#[test]
fn reading_a_folder_that_is_no_store_creates_nothing() {
    let folder = tempfile::tempdir().unwrap();
    assert!(matches!(Archive::open(folder.path()), Err(Error::NotAStore(_))));
    assert!(matches!(Archive::open(&folder.path().join("missing")), Err(Error::NotAStore(_))));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
