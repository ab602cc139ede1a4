//! Copying a log's sealed files, for a copy that is new or too far behind.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use crate::error::{Doing, damaged};
use crate::folder::{Folder, INCOMING};
use crate::identity::IDENTITY;
use crate::{Archive, Identity, Link, Log, Result, segment, snapshot};

/// A file to send. Pruning does not wait for it, so it may be gone by the time it is opened.
pub struct SealedFile {
    pub name: String,
    /// `None` for an empty file that only names records as lost.
    pub path: Option<PathBuf>,
}

impl Archive {
    /// The files of a log in a folder, and the link at which they end. Those that pruning takes first come first.
    pub fn sealed_files(&self) -> (Vec<SealedFile>, Link) {
        let lost = self.set_aside.iter().map(|lost| segment::file_name(*lost.start(), *lost.end(), "lost"));
        let blobs = self.oldest_first().into_iter();
        let files = blobs.map(|blob| SealedFile { name: blob.name.clone(), path: Some(blob.path.clone()) });
        (files.chain(lost.map(|name| SealedFile { name, path: None })).collect(), self.sealed)
    }
}

/// Another log's files, arriving beside this log. They are removed if this is dropped.
pub struct Incoming {
    identity: Identity,
    folder: Folder,
}

/// Files that have all arrived, and verify.
pub struct Arrived {
    pub(crate) archive: Archive,
    _files: Incoming,
}

impl Log {
    /// Makes room for the files of the store with this identity.
    pub fn receive(&self, identity: Identity) -> Result<Incoming> {
        let path = self.shared.folder.0.join(format!("{INCOMING}-{}.tmp", uuid::Uuid::new_v4().simple()));
        fs::create_dir(&path).doing("create", &path)?;
        Ok(Incoming { identity, folder: Folder(path) })
    }
}

impl Incoming {
    /// Adds to the end of a file.
    pub fn append(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let is_segment = ["log", "kept", "lost"].iter().any(|ending| segment::parse_name(name, ending).is_some());
        if !is_segment && snapshot::parse_name(name).is_none() {
            return Err(damaged(0, "the copied files", format!("{name:?} is no file of a log")));
        }
        let path = self.folder.0.join(name);
        let mut file = File::options().create(true).append(true).open(&path).doing("write", &path)?;
        file.write_all(bytes).doing("write", &path)?;
        file.sync_all().doing("write", &path)
    }

    /// Checks every byte, and that the files end at `end`.
    pub fn finish(self, end: Link) -> Result<Arrived> {
        let blobs = self.folder.list()?;
        let mut archive = Archive::of(self.identity.clone(), &blobs).with_lost(&blobs);
        archive.find_sealed_end()?;
        if archive.verify()?.head != end {
            return Err(damaged(archive.head().seq + 1, "the copied files", "they end too early"));
        }
        Ok(Arrived { archive, _files: self })
    }
}

impl Arrived {
    pub fn archive(&self) -> &Archive {
        &self.archive
    }

    /// Moves the files into a folder that holds no log. After a crash, a shorter log is there.
    pub(crate) fn move_into(&self, folder: &Folder) -> Result<()> {
        folder.write(IDENTITY, &self.archive.identity.encode())?;
        folder.note_as_lost(&self.archive.set_aside)?;
        for blob in self.archive.oldest_first() {
            let target = folder.0.join(&blob.name);
            fs::rename(&blob.path, &target).doing("write", &target)?;
        }
        folder.sync()
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        // Whatever stays is removed at the next start.
        let _ = fs::remove_dir_all(&self.folder.0);
    }
}
