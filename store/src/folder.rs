//! The data folder: its lock and high-water mark, and safe ways to change its files.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::blob::Blob;
use crate::error::Doing;
use crate::record::Framed;
use crate::segment::{self, Segment};
use crate::{Error, Link, Result, Seq};

pub(crate) const DAMAGED: &str = "damaged";
pub(crate) const SET_ASIDE: &str = "set-aside";
/// How the name of a folder begins in which another log's files arrive.
pub(crate) const INCOMING: &str = "incoming";
const LOCK: &str = "lock";
pub(crate) const MARK: &str = "head";
const SCRATCH: &str = ".tmp";

#[derive(Clone, Debug)]
pub(crate) struct Folder(pub PathBuf);

impl Folder {
    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.0.join(name);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => bytes.map(Some).doing("read", &path),
        }
    }

    /// The only writer's lock. It ends with the file or the process.
    pub fn lock(&self) -> Result<File> {
        let path = self.0.join(LOCK);
        let file = File::options().create(true).append(true).open(&path).doing("write to", &self.0)?;
        // A reader holds it only while it copies the live records.
        for _ in 0..20 {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(cause)) => return Err(cause).doing("lock", &path),
                Err(TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(50)),
            }
        }
        Err(Error::Locked(self.0.clone()))
    }

    /// Keeps a writer out while the folder is read. It creates nothing.
    pub fn lock_for_reading(&self) -> Result<Option<File>> {
        let Ok(file) = File::open(self.0.join(LOCK)) else { return Ok(None) };
        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => Err(Error::Locked(self.0.clone())),
            _ => Ok(Some(file)),
        }
    }

    /// Every entry, by name.
    pub fn list(&self) -> Result<Vec<Blob>> {
        let mut blobs = Vec::new();
        for entry in fs::read_dir(&self.0).doing("list", &self.0)? {
            let entry = entry.doing("list", &self.0)?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let path = entry.path();
            blobs.push(Blob { name, path, start: 0, len: entry.metadata().map_or(0, |meta| meta.len()) });
        }
        blobs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(blobs)
    }

    /// After a crash the file is there whole, or not at all.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<Blob> {
        self.write_parts(name, &[bytes])
    }

    pub fn write_parts(&self, name: &str, parts: &[&[u8]]) -> Result<Blob> {
        let path = self.0.join(name);
        let scratch = self.0.join(format!("{name}{SCRATCH}"));
        let written = write_synced(&scratch, parts).and_then(|()| fs::rename(&scratch, &path));
        if written.is_err() {
            // On a full disk the partial file would keep it full.
            let _ = fs::remove_file(&scratch);
        }
        written.doing("write", &path)?;
        self.sync()?;
        Ok(Blob { name: name.to_owned(), path, start: 0, len: parts.iter().map(|part| part.len() as u64).sum() })
    }

    /// Writes the frames that follow `previous` as a segment, if there are any.
    pub fn seal<'a>(&self, previous: Link, frames: impl IntoIterator<Item = &'a Framed>) -> Result<Option<Segment>> {
        let frames: Vec<_> = frames.into_iter().collect();
        let Some(last) = frames.last().map(|frame| frame.record.seq) else { return Ok(None) };
        let first = previous.seq + 1;
        let blob = self.write(&segment::file_name(first, last, "log"), &segment::encode(previous, frames))?;
        Ok(Some(Segment { first, last, blob }))
    }

    /// The most that sealed files may take of the volume. The rest is for live records, for a file that is being
    /// written, and for what has been set aside.
    pub fn room_for_history(&self) -> Result<u64> {
        let volume = nix::sys::statvfs::statvfs(&self.0).map_err(io::Error::from).doing("measure", &self.0)?;
        let size = volume.blocks().saturating_mul(volume.fragment_size());
        // Some file systems do not say.
        if size == 0 {
            return Ok(u64::MAX);
        }
        let set_aside: u64 = [DAMAGED, SET_ASIDE].iter().map(|name| Self(self.0.join(name)).bytes_below()).sum();
        // History is not given up altogether for files that an operator can delete.
        Ok((size / 3 * 2).saturating_sub(set_aside).max(size / 6))
    }

    /// Of the files in its folders.
    fn bytes_below(&self) -> u64 {
        let folders = self.list().unwrap_or_default().into_iter();
        folders.flat_map(|folder| Self(folder.path).list().unwrap_or_default()).map(|file| file.len).sum()
    }

    pub fn sync(&self) -> Result<()> {
        File::open(&self.0).and_then(|folder| folder.sync_all()).doing("sync", &self.0)
    }

    /// Renames first, so that a half-removed folder is never mistaken for a damaged one.
    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.0.join(name);
        let scratch = self.0.join(format!("{name}{SCRATCH}"));
        fs::rename(&path, &scratch).doing("remove", &path)?;
        remove_scratch(&scratch);
        Ok(())
    }

    pub fn remove_leftovers(&self) -> Result<()> {
        let is_ours = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_digit()) || name.starts_with("live-") || name.starts_with(INCOMING)
        };
        for blob in self.list()?.iter().filter(|blob| blob.name.ends_with(SCRATCH) && is_ours(&blob.name)) {
            remove_scratch(&blob.path);
        }
        Ok(())
    }

    /// Moves files, untouched, to a new folder under `damaged/`, and returns it.
    pub fn set_aside(&self, names: &[String]) -> Result<PathBuf> {
        let root = self.0.join(DAMAGED);
        let aside = (1..).map(|n: u64| root.join(n.to_string())).find(|path| !path.exists()).unwrap_or(root);
        fs::create_dir_all(&aside).doing("create", &aside)?;
        for name in names {
            fs::rename(self.0.join(name), aside.join(name)).doing("set aside", &self.0.join(name))?;
        }
        Folder(aside.clone()).sync()?;
        self.sync()?;
        Ok(aside)
    }

    /// Sets empty stand-ins aside, so that the holes of a copied log stay known losses.
    pub fn note_as_lost(&self, ranges: &[RangeInclusive<Seq>]) -> Result<()> {
        for range in ranges {
            Folder(self.set_aside(&[])?).write(&segment::file_name(*range.start(), *range.end(), "log"), &[])?;
        }
        Ok(())
    }

    /// The high-water mark, unless it is missing or damaged.
    pub fn mark(&self) -> Result<Option<Link>> {
        let bytes = self.read(MARK)?.unwrap_or_default();
        Ok(Link::from_bytes(&bytes).filter(|link| mark_bytes(*link) == bytes))
    }

    pub fn write_mark(&self, link: Link) -> Result<Mark> {
        let path = self.write(MARK, &mark_bytes(link))?.path;
        Ok(Mark { file: File::options().write(true).open(&path).doing("open", &path)?, path })
    }
}

fn write_synced(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let mut file = File::create(path)?;
    for part in parts {
        file.write_all(part)?;
    }
    file.sync_all()
}

fn remove_scratch(path: &Path) {
    // Whatever stays is removed at the next start.
    let _ = fs::remove_dir_all(path).or_else(|_| fs::remove_file(path));
}

fn mark_bytes(link: Link) -> Vec<u8> {
    let bytes = link.to_bytes();
    [&bytes, &Sha256::digest(&bytes)[..8]].concat()
}

pub(crate) struct Mark {
    file: File,
    path: PathBuf,
}

impl Mark {
    /// Not synced: it follows the records to disk, so it can only lag, and a second sync would
    /// double the cost of a commit.
    pub fn raise(&self, link: Link) -> Result<()> {
        self.file.write_all_at(&mark_bytes(link), 0).doing("write", &self.path)
    }
}
