//! Opening a folder for writing: keep what verifies, set the rest aside, and say so.

use std::path::{Path, PathBuf};

use crate::error::Doing;
use crate::folder::{FORMAT, Folder, IDENTITY, MARK};
use crate::record::Framed;
use crate::segment::{self, Segment};
use crate::{Archive, Error, Identity, Link, Log, Record, Result, Seq, Snapshot, live};

/// An open log, with what it takes to rebuild the state at its head.
pub struct Opened {
    pub log: Log,
    pub snapshot: Option<Snapshot>,
    /// The records after the snapshot.
    pub records: Vec<Record>,
    pub damage: Option<Damage>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub problem: String,
    /// Where the damaged files now are.
    pub set_aside: PathBuf,
    /// The last record known to have been written, if the log now ends before it or may have been longer.
    pub lost_up_to: Option<Seq>,
}

/// What reading a folder found, before anything is changed.
#[derive(Default)]
struct Findings {
    problems: Vec<String>,
    bad_files: Vec<String>,
    lost_up_to: Option<Seq>,
}

impl Findings {
    fn reject(&mut self, file: &str, problem: impl ToString) {
        self.problems.push(problem.to_string());
        self.bad_files.push(file.to_owned());
    }
}

impl Log {
    /// Opens the log in `path` for `owner`, or creates it. Only the newest snapshot and the records
    /// after it are read, so the time this takes does not follow the length of history.
    pub fn open(path: &Path, owner: &str) -> Result<Opened> {
        let folder = Folder(path.to_owned());
        std::fs::create_dir_all(path).doing("create", path)?;
        let stored = folder.read(IDENTITY)?.map(|bytes| Identity::decode(&bytes, path)).transpose()?;
        let mut findings = Findings::default();
        let identity = match stored.clone() {
            Some(Some(identity)) if identity.owner != owner => {
                return Err(Error::OtherOwner { path: path.to_owned(), owner: identity.owner, asked: owner.into() });
            }
            Some(Some(identity)) => identity,
            missing_or_damaged => {
                if missing_or_damaged.is_some() {
                    findings.reject(IDENTITY, format!("{IDENTITY} is damaged"));
                }
                Identity { format: FORMAT, id: uuid::Uuid::new_v4().to_string(), owner: owner.to_owned() }
            }
        };
        let lock = folder.lock()?;
        folder.remove_leftovers()?;
        let blobs = folder.list()?;
        let mut archive = Archive::of(identity, &blobs);

        let snapshot = newest_sound_snapshot(&mut archive, &mut findings)?;
        archive.sealed = snapshot.as_ref().map(|snapshot| snapshot.link).unwrap_or_default();
        let mut records = read_sealed(&mut archive, &mut findings)?;

        let lives: Vec<_> = blobs.iter().map(|blob| blob.name.clone()).filter(|name| live::is_live(name)).collect();
        let mut fault = None;
        for name in &lives {
            let run = live::read(&folder, name, archive.head())?;
            fault = fault.or(run.fault);
            archive.push(run.frames);
        }
        let mark = folder.mark()?;
        if mark.is_none() && blobs.iter().any(|blob| blob.name == MARK) {
            findings.reject(MARK, "the high-water mark is damaged, so the end of the log may be missing");
            findings.lost_up_to = findings.lost_up_to.max(Some(archive.head().seq));
        }
        if let Some(fault) = archive.missing_end(mark, fault) {
            findings.problems.push(fault.to_string());
            findings.bad_files.extend(lives.iter().cloned());
            findings.lost_up_to = findings.lost_up_to.max(Some(mark.unwrap_or(archive.head()).seq));
        }
        records.extend(archive.unsealed().map(|frame| frame.record.clone()));

        let lost_up_to = findings.lost_up_to.filter(|last| mark.is_none() || *last > archive.head().seq);
        let damage = match findings.problems.first() {
            Some(problem) => {
                let set_aside = folder.set_aside(&findings.bad_files)?;
                Some(Damage { problem: problem.clone(), set_aside, lost_up_to })
            }
            None => None,
        };
        if stored.flatten().is_none() {
            folder.write(IDENTITY, &archive.identity.encode())?;
        }
        if let Some(segment) = seal(&folder, archive.sealed, archive.unsealed())? {
            archive.sealed = archive.head();
            archive.segments.push(segment);
            archive.tail.clear();
        }
        for name in lives.iter().filter(|name| !findings.bad_files.contains(name)) {
            folder.remove(name)?;
        }
        // After a loss the mark stays up until a record covers it, so a crash now cannot hide it.
        let mark = Link { seq: lost_up_to.unwrap_or(archive.sealed.seq), ..archive.sealed };
        let log = Log::start(archive.with_set_aside(&folder), folder.write_mark(mark)?, folder, lock)?;
        Ok(Opened { log, snapshot, records, damage })
    }
}

fn newest_sound_snapshot(archive: &mut Archive, findings: &mut Findings) -> Result<Option<Snapshot>> {
    while let Some(file) = archive.snapshots.last() {
        match file.read() {
            Err(fault @ Error::Damaged { .. }) => findings.reject(&file.blob.name, fault),
            snapshot => return snapshot.map(Some),
        }
        archive.snapshots.pop();
    }
    Ok(None)
}

/// Reads the segments after `archive.sealed`. What verifies of the first bad one becomes the tail.
fn read_sealed(archive: &mut Archive, findings: &mut Findings) -> Result<Vec<Record>> {
    let covered = archive.segments.partition_point(|segment| segment.last <= archive.sealed.seq);
    let (mut records, mut is_broken) = (Vec::new(), false);
    for segment in archive.segments.split_off(covered) {
        if !is_broken {
            let run = segment.read(Some(archive.sealed))?;
            let Some(fault) = run.fault else {
                archive.sealed = run.frames.last().map_or(archive.sealed, Framed::link);
                records.extend(run.frames.into_iter().map(|frame| frame.record));
                archive.segments.push(segment);
                continue;
            };
            findings.problems.push(fault.to_string());
            archive.push(run.frames);
            is_broken = true;
        }
        findings.bad_files.push(segment.blob.name);
        findings.lost_up_to = Some(segment.last);
    }
    Ok(records)
}

/// Writes the frames that follow `previous` as a segment, if there are any.
pub(crate) fn seal<'a>(
    folder: &Folder,
    previous: Link,
    frames: impl IntoIterator<Item = &'a Framed>,
) -> Result<Option<Segment>> {
    let frames: Vec<_> = frames.into_iter().collect();
    let Some(last) = frames.last().map(|frame| frame.record.seq) else { return Ok(None) };
    let first = previous.seq + 1;
    let blob = folder.write(&segment::file_name(first, last, "log"), &segment::encode(previous, frames))?;
    Ok(Some(Segment { first, last, blob }))
}
