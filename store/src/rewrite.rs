//! Making a copy agree with the log that it follows: its own tail is set aside, never just dropped.

use std::fs;
use std::path::PathBuf;

use crate::blob::Blob;
use crate::error::Doing;
use crate::folder::{Folder, SET_ASIDE};
use crate::identity::IDENTITY;
use crate::{Archive, Arrived, Link, Log, Result, Seq, segment};

/// Records that left the log. `path` is a data folder of its own, which every reader can open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tail {
    pub first: Seq,
    pub last: Seq,
    pub path: PathBuf,
}

impl Tail {
    /// `None` for a folder that is unfinished, or that is no tail.
    fn of(folder: Blob) -> Option<Self> {
        if folder.name.ends_with(".tmp") {
            return None;
        }
        let (_, hash) = folder.name.split_once('.')?;
        let (first, last) = segment::parse_name(&folder.name, hash)?;
        Some(Self { first, last, path: folder.path })
    }
}

impl Log {
    /// Keeps the records after `seq` in a folder of their own, with the snapshot that they build on. It blocks.
    pub fn set_aside_after(&self, seq: Seq) -> Result<Tail> {
        let head = self.seal().wait_blocking()?;
        let _exclusive = self.shared.housekeeping.lock();
        let archive = self.archive();
        let root = Folder(self.shared.folder.0.join(SET_ASIDE));
        let name = segment::file_name(seq + 1, head.seq, &hex::encode(&head.hash[..4]));
        let tail = Tail { first: seq + 1, last: head.seq, path: root.0.join(&name) };
        if tail.path.exists() {
            return Ok(tail);
        }
        fs::create_dir_all(&root.0).doing("create", &root.0)?;
        root.remove_leftovers()?;
        let scratch = Folder(root.0.join(format!("{name}.tmp")));
        fs::create_dir(&scratch.0).doing("create", &scratch.0)?;

        let blobs = archive.oldest_first();
        let base = archive.snapshots.iter().rfind(|snapshot| snapshot.seq <= seq);
        let start = base.and_then(|base| blobs.iter().position(|blob| blob.name == base.blob.name));
        for blob in &blobs[start.unwrap_or(0)..] {
            // Sealed files never change, and a link needs no space.
            fs::hard_link(&blob.path, scratch.0.join(&blob.name)).doing("set aside", &blob.path)?;
        }
        scratch.note_as_lost(&archive.set_aside)?;
        scratch.write_mark(head)?;
        scratch.write(IDENTITY, &archive.identity.encode())?;
        fs::rename(&scratch.0, &tail.path).doing("create", &tail.path)?;
        root.sync()?;
        self.shared.folder.sync()?;
        Ok(tail)
    }

    /// Everything that was set aside, and has not been deleted by hand.
    pub fn tails(&self) -> Vec<Tail> {
        let folders = Folder(self.shared.folder.0.join(SET_ASIDE)).list().unwrap_or_default();
        folders.into_iter().filter_map(Tail::of).collect()
    }

    /// Makes the log end at `link`, which [`Archive::link_at`] gave. It blocks.
    pub fn rewind(&self, link: Link) -> Result<()> {
        self.rewrite(link.seq, move |folder, archive| {
            let cut = archive.segments.iter().find(|segment| (segment.first..segment.last).contains(&link.seq));
            let Some(cut) = cut else { return remove_after(folder, archive, link.seq) };
            let previous = cut.header()?.previous;
            let frames = cut.read(None)?.frames;
            remove_after(folder, archive, link.seq)?;
            folder.seal(previous, frames.iter().filter(|frame| frame.record.seq <= link.seq))?;
            Ok(())
        })
    }

    /// Puts another log's files in the place of this log's. It blocks.
    pub fn replace(&self, arrived: Arrived) -> Result<()> {
        self.rewrite(0, move |folder, archive| {
            remove_after(folder, archive, 0)?;
            arrived.move_into(folder)
        })
    }
}

/// The newest go first, so that a crash leaves a shorter log and no hole.
fn remove_after(folder: &Folder, archive: &Archive, seq: Seq) -> Result<()> {
    let segments = archive.kept.iter().chain(&archive.segments).filter(|segment| segment.last <= seq).count();
    let snapshots = archive.snapshots.iter().filter(|snapshot| snapshot.seq <= seq).count();
    for blob in archive.oldest_first()[segments + snapshots..].iter().rev() {
        folder.remove(&blob.name)?;
    }
    folder.sync()
}
