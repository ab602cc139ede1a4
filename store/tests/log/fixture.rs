use std::collections::BTreeMap;
use std::fs;
use std::ops::{ControlFlow, RangeInclusive};
use std::path::{Path, PathBuf};

use berth_store::{Archive, Log, Opened, Query, Record, Seq, Share, Snapshot, Worth};
use tempfile::TempDir;

pub const OWNER: &str = "cluster-a";

/// Everything in it follows from its number. Its time is ten times that.
pub fn record(seq: Seq) -> Record {
    let mut rng = fastrand::Rng::with_seed(seq);
    Record {
        seq,
        time: seq as i64 * 10,
        epoch: 1,
        cause: seq.checked_sub(1),
        kind: "sample".into(),
        version: 1,
        tags: vec![format!("third:{}", seq % 3), format!("half:{}", seq % 2)],
        payload: (0..rng.usize(20..300)).map(|_| rng.u8(..)).collect(),
        ..Record::default()
    }
}

pub fn records(seqs: impl IntoIterator<Item = Seq>) -> Vec<Record> {
    seqs.into_iter().map(record).collect()
}

/// Every record is the same tenant's, and every tenth is lasting.
pub fn one_tenant(record: &Record) -> Share {
    Share { worth: if record.seq.is_multiple_of(10) { Worth::Lasting } else { Worth::Usual }, tenant: String::new() }
}

pub fn open(path: &Path) -> Opened {
    Log::open(path, OWNER).unwrap()
}

pub fn new_log() -> (TempDir, Log) {
    let folder = tempfile::tempdir().unwrap();
    let log = open(folder.path()).log;
    (folder, log)
}

/// Five records to an append.
pub fn append(log: &Log, seqs: RangeInclusive<Seq>) {
    records(seqs).chunks(5).for_each(|chunk| log.append(chunk.to_vec()).wait_blocking().unwrap());
}

pub fn snapshot(log: &Log) {
    let link = log.seal().wait_blocking().unwrap();
    log.save_snapshot(&Snapshot { link, time: link.seq as i64 * 10, state: link.seq.to_string().into() }).unwrap();
}

/// Snapshots at 30, 60 and 90, sealed records up to 120, and live ones up to 150.
pub fn long_log() -> (TempDir, Log) {
    let (folder, log) = new_log();
    for last in [30, 60, 90] {
        append(&log, last - 29..=last);
        snapshot(&log);
    }
    append(&log, 91..=120);
    log.seal().wait_blocking().unwrap();
    append(&log, 121..=150);
    (folder, log)
}

pub fn close(log: &Log) {
    log.close().wait_blocking().unwrap();
}

pub fn scan(archive: &Archive, query: &Query) -> Vec<Record> {
    let mut found = Vec::new();
    let visit = |record: &Record| {
        // A thinned file numbers its gaps afresh, and marks its records.
        found.push(Record { skipped: 0, lasting: false, ..record.clone() });
        ControlFlow::<()>::Continue(())
    };
    archive.scan(query, visit).unwrap();
    found
}

pub fn everything(archive: &Archive) -> Vec<Record> {
    scan(archive, &Query::after(0))
}

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// Every file below `root`, by its path from there.
pub fn files(root: &Path) -> Files {
    let mut found = Files::new();
    for entry in fs::read_dir(root).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            found.extend(files(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)));
        } else {
            found.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    found
}

pub fn folder_with(files: &Files) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, bytes) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }
    folder
}

pub fn segment_name(first: Seq, last: Seq) -> String {
    format!("{first:016}-{last:016}.log")
}

/// Changes a byte inside the payload of record `seq`.
pub fn spoil_record(file: &Path, seq: Seq) {
    let mut bytes = fs::read(file).unwrap();
    let payload = record(seq).payload;
    let offset = bytes.windows(payload.len()).position(|window| window == payload).unwrap();
    bytes[offset] ^= 1;
    fs::write(file, bytes).unwrap();
}
