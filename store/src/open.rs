//! Opening a folder for writing: keep what verifies, set the rest aside, and say so.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::blob::Blob;
use crate::error::Doing;
use crate::folder::{Folder, MARK};
use crate::identity::IDENTITY;
use crate::record::Framed;
use crate::{Archive, Disk, Error, FORMAT, Identity, Link, Log, Record, Result, Seq, SledDisk, Snapshot, live};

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

/// What is wrong with a folder, as reading it shows before anything is changed.
#[derive(Default)]
struct Problems {
    messages: Vec<String>,
    bad_files: Vec<String>,
    lost_up_to: Option<Seq>,
}

impl Problems {
    fn reject(&mut self, file: &str, problem: impl ToString) {
        self.messages.push(problem.to_string());
        self.bad_files.push(file.to_owned());
    }

    fn note_lost_up_to(&mut self, last: Seq) {
        self.lost_up_to = self.lost_up_to.max(Some(last));
    }

    /// Moves the bad files out of the way, if anything is wrong.
    fn set_aside(&self, folder: &Folder) -> Result<Option<Damage>> {
        let Some(problem) = self.messages.first().cloned() else { return Ok(None) };
        let set_aside = folder.set_aside(&self.bad_files)?;
        Ok(Some(Damage { problem, set_aside, lost_up_to: self.lost_up_to }))
    }
}

impl Log {
    /// Opens the log in `path` for `owner`, or creates it. Only the newest snapshot and the records
    /// after it are read, so the time this takes does not follow the length of history.
    pub fn open(path: &Path, owner: &str) -> Result<Opened> {
        Self::open_on(Arc::new(SledDisk), path, owner)
    }

    /// [`Self::open`], with another disk for the live records.
    pub fn open_on(disk: Arc<dyn Disk>, path: &Path, owner: &str) -> Result<Opened> {
        let folder = Folder(path.to_owned());
        std::fs::create_dir_all(path).doing("create", path)?;
        let mut problems = Problems::default();
        let stored_identity = read_identity(&folder, owner, &mut problems)?;
        let is_new_identity = stored_identity.is_none();
        let identity = stored_identity.unwrap_or_else(|| new_identity(owner));
        let lock = folder.lock()?;
        folder.remove_leftovers()?;
        let blobs = folder.list()?;
        let mut archive = Archive::of(identity, &blobs);
        let is_merged_part =
            |blob: &&Blob| blob.name.ends_with(".kept") && archive.kept.iter().all(|it| it.blob.name != blob.name);
        blobs.iter().filter(is_merged_part).try_for_each(|blob| folder.remove(&blob.name))?;

        let snapshot = newest_sound_snapshot(&mut archive, &mut problems)?;
        archive.sealed = snapshot.as_ref().map(|snapshot| snapshot.link).unwrap_or_default();
        let mut records = read_sealed(&mut archive, &mut problems)?;
        read_end(&*disk, &folder, &blobs, &mut archive, &mut problems)?;
        records.extend(archive.unsealed().map(|frame| frame.record.clone()));

        let damage = problems.set_aside(&folder)?;
        if is_new_identity {
            folder.write(IDENTITY, &archive.identity.encode())?;
        }
        if let Some(segment) = folder.seal(archive.sealed, archive.unsealed())? {
            archive.note_sealed(segment);
        }
        for name in live_names(&blobs).filter(|name| !problems.bad_files.contains(name)) {
            folder.remove(name)?;
        }
        // After a loss the mark stays up until a record covers it, so a crash now cannot hide it.
        let mark = Link { seq: problems.lost_up_to.unwrap_or(archive.sealed.seq), ..archive.sealed };
        let log = Log::start(disk, archive.with_set_aside(&folder), folder.write_mark(mark)?, folder, lock)?;
        Ok(Opened { log, snapshot, records, damage })
    }

    /// Gives the stopped log in `path` to another owner. Its id and its records stay.
    pub fn pass_on(path: &Path, owner: &str) -> Result<()> {
        let folder = Folder(path.to_owned());
        let _lock = folder.lock()?;
        let identity = Identity::require(folder.read(IDENTITY)?, path)?;
        folder.write(IDENTITY, &Identity { owner: owner.to_owned(), ..identity }.encode()).map(drop)
    }
}

/// `None` if it is missing or damaged.
fn read_identity(folder: &Folder, owner: &str, problems: &mut Problems) -> Result<Option<Identity>> {
    let Some(bytes) = folder.read(IDENTITY)? else { return Ok(None) };
    let Some(identity) = Identity::decode(&bytes, &folder.0)? else {
        problems.reject(IDENTITY, format!("{IDENTITY} is damaged"));
        return Ok(None);
    };
    if identity.owner != owner {
        return Err(Error::OtherOwner { path: folder.0.clone(), owner: identity.owner, asked: owner.to_owned() });
    }
    Ok(Some(identity))
}

fn new_identity(owner: &str) -> Identity {
    Identity { format: FORMAT, id: uuid::Uuid::new_v4().to_string(), owner: owner.to_owned() }
}

fn live_names(blobs: &[Blob]) -> impl Iterator<Item = &String> {
    blobs.iter().map(|blob| &blob.name).filter(|name| live::is_live(name))
}

fn newest_sound_snapshot(archive: &mut Archive, problems: &mut Problems) -> Result<Option<Snapshot>> {
    while let Some(file) = archive.snapshots.last() {
        match file.read() {
            Err(error @ Error::Damaged { .. }) => problems.reject(&file.blob.name, error),
            snapshot => return snapshot.map(Some),
        }
        archive.snapshots.pop();
    }
    Ok(None)
}

/// Reads the segments after `archive.sealed`. What verifies of the first bad one becomes the tail.
fn read_sealed(archive: &mut Archive, problems: &mut Problems) -> Result<Vec<Record>> {
    let covered = archive.segments.partition_point(|segment| segment.last <= archive.sealed.seq);
    let mut segments = archive.segments.split_off(covered).into_iter();
    let mut records = Vec::new();
    while let Some(segment) = segments.next() {
        let run = segment.read(Some(archive.sealed))?;
        if let Some(error) = run.error {
            problems.messages.push(error.to_string());
            archive.push(run.frames);
            // Nothing after a break continues the chain.
            for lost in std::iter::once(segment).chain(segments) {
                problems.bad_files.push(lost.blob.name);
                problems.lost_up_to = Some(lost.last);
            }
            break;
        }
        archive.sealed = run.frames.last().map_or(archive.sealed, Framed::link);
        records.extend(run.frames.into_iter().map(|frame| frame.record));
        archive.segments.push(segment);
    }
    Ok(records)
}

/// Reads the live records, and compares the log's end with the high-water mark.
fn read_end(
    disk: &dyn Disk,
    folder: &Folder,
    blobs: &[Blob],
    archive: &mut Archive,
    problems: &mut Problems,
) -> Result<()> {
    let read_error = archive.read_live(disk, folder, blobs)?;
    let head = archive.head();
    let mark = folder.mark()?;
    if mark.is_none() && blobs.iter().any(|blob| blob.name == MARK) {
        problems.reject(MARK, "the high-water mark is damaged, so the end of the log may be missing");
        problems.note_lost_up_to(head.seq);
    }
    if let Some(error) = archive.missing_end(mark, read_error) {
        problems.messages.push(error.to_string());
        problems.bad_files.extend(live_names(blobs).cloned());
        problems.note_lost_up_to(mark.unwrap_or(head).seq);
    }
    // With a sound mark, only records beyond the head are lost.
    if mark.is_some() {
        problems.lost_up_to.take_if(|last| *last <= head.seq);
    }
    Ok(())
}
