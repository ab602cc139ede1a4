//! Opening a log that no process is writing, to read it.

use std::path::Path;
use std::sync::Arc;

use crate::folder::Folder;
use crate::identity::IDENTITY;
use crate::{Archive, Disk, Identity, Result, SledDisk, backup};

impl Archive {
    /// Opens a stopped data folder or a backup file, and changes nothing in it.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_on(&SledDisk, path)
    }

    /// [`Self::open`], for a log that [`Log::open_on`](crate::Log::open_on) wrote.
    pub fn open_on(disk: &dyn Disk, path: &Path) -> Result<Self> {
        if path.is_file() {
            return backup::open(path);
        }
        let folder = Folder(path.to_owned());
        let identity = Identity::require(folder.read(IDENTITY)?, path)?;
        let _lock = folder.lock_for_reading()?;
        let blobs = folder.list()?;
        let mut archive = Self::of(identity, &blobs).with_set_aside(&folder);
        archive.find_sealed_end()?;
        let read_error = archive.read_live(disk, &folder, &blobs)?;
        if archive.end_error.is_none() {
            archive.end_error = archive.missing_end(folder.mark()?, read_error).map(Arc::new);
        }
        Ok(archive)
    }
}
