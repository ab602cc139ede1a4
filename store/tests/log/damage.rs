//! Whatever happens to the files, nothing is lost in silence. `BERTH_TRIALS=n` tries more.

use std::fs;
use std::path::Path;

use berth_store::{Archive, Damage, Error, Query, Record, Retention};
use fastrand::Rng;

use crate::fixture::*;

const DEFAULT_TRIALS: u64 = 100;

/// Files of every sort, and the records in them.
fn sound_store() -> (Files, Vec<Record>) {
    let (folder, log) = long_log();
    log.prune(Retention { max_bytes: log.size() - 1, ..Retention::default() }, 0, &one_tenant).unwrap();
    close(&log);
    (files(folder.path()), everything(&log.archive()))
}

fn spoil(files: &mut Files, rng: &mut Rng) -> String {
    // sled's is the file that fails in the most ways, so it gets a third of the turns.
    let sled_only = rng.u8(..3) == 0;
    let targets = files.iter_mut().filter(|(path, bytes)| !bytes.is_empty() && (!sled_only || path.ends_with("db")));
    let (path, bytes) = rng.choice(targets.collect::<Vec<_>>()).unwrap();
    let offset = rng.usize(..bytes.iter().rposition(|byte| *byte != 0).map_or(1, |last| last + 1));
    if rng.u8(..3) == 0 {
        bytes.truncate(offset);
        return format!("{} cut at {offset}", path.display());
    }
    bytes[offset] ^= 1 << rng.u8(..8);
    format!("{} flipped at {offset}", path.display())
}

#[test]
fn random_damage_loses_nothing_or_is_reported() {
    let trials = std::env::var("BERTH_TRIALS").map_or(DEFAULT_TRIALS, |text| text.parse().unwrap());
    let (sound, history) = sound_store();
    let mut reported = 0;
    for trial in 0..trials {
        let mut files = sound.clone();
        let mut rng = Rng::with_seed(trial);
        let what: Vec<_> = (0..=u8::from(trial % 5 == 4)).map(|_| spoil(&mut files, &mut rng)).collect();
        reported += u64::from(survives(&files, &history, &format!("trial {trial}, {what:?}")));
    }
    assert!(reported > trials / 2, "only {reported} trials did any harm");
}

/// Returns whether damage was reported.
fn survives(spoilt: &Files, history: &[Record], what: &str) -> bool {
    let folder = folder_with(spoilt);
    let verdict = Archive::open(folder.path()).and_then(|archive| archive.verify());
    assert!(files(folder.path()) == *spoilt, "{what}: verifying changed the files");

    let opened = open(folder.path());
    let log = &opened.log;
    let head = opened.log.archive().head().seq;
    let covered = opened.snapshot.map_or(0, |snapshot| snapshot.link.seq);
    assert!(opened.records == records(covered + 1..=head), "{what}: the state would be wrong");
    assert!(head.is_multiple_of(5), "{what}: half an append is left");
    let lost_up_to = opened.damage.as_ref().and_then(|damage| damage.lost_up_to);
    assert!(head == 150 || lost_up_to.is_some(), "{what}: the log silently ends at {head}");

    let next = lost_up_to.unwrap_or(head) + 1;
    log.append(vec![Record { skipped: next - head - 1, ..record(next) }]).wait_blocking().unwrap();
    snapshot(log);
    let reports: Vec<_> = opened.damage.into_iter().chain(log.scrub().unwrap()).collect();
    reports.iter().for_each(|report| assert_untouched(report, spoilt, what));
    close(log);

    let reopened = open(folder.path());
    let archive = reopened.log.archive();
    assert_eq!((reopened.damage, reopened.log.scrub().unwrap()), (None, vec![]), "{what}");
    archive.verify().unwrap_or_else(|error| panic!("{what}: afterwards, {error}"));
    let mut left = everything(&archive);
    let tagged = scan(&archive, &Query { range: 1..=next, tags: vec!["half:0".into()] });
    assert!(tagged.iter().eq(left.iter().filter(|record| record.seq % 2 == 0)), "{what}: the index is wrong");
    close(&reopened.log);

    left.pop();
    assert!(left.iter().all(|record| history.contains(record)), "{what}: a record has changed");
    if let Some(lost) = history.iter().find(|record| !left.contains(record)) {
        assert!(!reports.is_empty(), "{what}: record {} is lost in silence", lost.seq);
        let is_named = matches!(&verdict, Err(Error::Damaged { seq, .. }) if *seq < lost.seq + 5);
        // With the high-water mark gone too, nothing says how long the log was.
        let is_unknowable = lost_up_to == Some(head);
        assert!(is_named || is_unknowable, "{what}: record {} is lost, but verifying gave {verdict:?}", lost.seq);
    }
    !reports.is_empty()
}

fn assert_untouched(report: &Damage, spoilt: &Files, what: &str) {
    let aside = files(&report.set_aside);
    assert!(!aside.is_empty(), "{what}: nothing was set aside");
    for (path, bytes) in aside {
        assert!(spoilt.get(&path) == Some(&bytes), "{what}: {} was changed", path.display());
    }
}

fn first_bad_record(path: &Path) -> u64 {
    match Archive::open(path).and_then(|archive| archive.verify()) {
        Err(Error::Damaged { seq, .. }) => seq,
        other => panic!("expected damage, found {other:?}"),
    }
}

#[test]
fn verifying_names_the_first_bad_record() {
    let (folder, log) = long_log();
    close(&log);
    spoil_record(&folder.path().join(segment_name(91, 120)), 108);
    assert_eq!(first_bad_record(folder.path()), 108);
    fs::remove_file(folder.path().join(segment_name(61, 90))).unwrap();
    assert_eq!(first_bad_record(folder.path()), 61);
    spoil_record(&folder.path().join(segment_name(31, 60)), 44);
    assert_eq!(first_bad_record(folder.path()), 44);
}

#[test]
fn a_loss_is_reported_at_every_start_until_a_record_covers_it() {
    let (mut files, _) = sound_store();
    files.retain(|path, _| !path.to_string_lossy().starts_with("live-"));
    let folder = folder_with(&files);
    assert_eq!(first_bad_record(folder.path()), 121);
    for _ in 0..2 {
        let opened = open(folder.path());
        assert_eq!((opened.records, opened.damage.unwrap().lost_up_to), (records(91..=120), Some(150)));
        close(&opened.log);
    }
}

#[test]
fn a_damaged_snapshot_gives_way_to_an_older_one() {
    let folder = folder_with(&sound_store().0);
    fs::write(folder.path().join(format!("{:016}.snap", 90)), "rotten").unwrap();
    let opened = open(folder.path());
    assert_eq!((opened.records, opened.damage.unwrap().lost_up_to), (records(61..=150), None));
}
