//! The data folder: its lock, identity and high-water mark, and safe ways to change its files.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::blob::Blob;
use crate::error::Doing;
use crate::{Error, Link, Result, Seq, incoming, segment};

/// The newest format that this version reads, and the one that it writes.
pub const FORMAT: u32 = 1;
pub(crate) const IDENTITY: &str = "store.json";
pub(crate) const DAMAGED: &str = "damaged";
const LOCK: &str = "lock";
pub(crate) const MARK: &str = "head";
const SCRATCH: &str = ".tmp";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub format: u32,
    pub id: String,
    /// Who the store belongs to. It opens for nobody else.
    pub owner: String,
}

impl Identity {
    /// The checksum tells a damaged file from one of a newer format or another owner, so every
    /// format must keep these fields and this rule. It may add others.
    fn checksum(&self) -> String {
        hex::encode(Sha256::digest(format!("{} {} {}", self.format, self.id, self.owner)))
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let Self { format, id, owner } = self;
        let fields = serde_json::json!({"format": format, "id": id, "owner": owner, "checksum": self.checksum()});
        format!("{fields:#}\n").into_bytes()
    }

    /// `None` means damaged.
    pub(crate) fn decode(bytes: &[u8], path: &Path) -> Result<Option<Self>> {
        let fields: serde_json::Value = serde_json::from_slice(bytes).unwrap_or_default();
        match Self::deserialize(&fields).ok().filter(|found| fields["checksum"] == found.checksum()) {
            Some(Self { format, .. }) if format > FORMAT => Err(Error::NewerFormat { path: path.to_owned(), format }),
            identity => Ok(identity),
        }
    }
}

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
            let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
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
        let (path, scratch) = (self.0.join(name), self.0.join(format!("{name}{SCRATCH}")));
        let written = File::create(&scratch)
            .and_then(|mut file| parts.iter().try_for_each(|part| file.write_all(part)).and_then(|()| file.sync_all()))
            .and_then(|()| fs::rename(&scratch, &path));
        if written.is_err() {
            // On a full disk the partial file would keep it full.
            let _ = fs::remove_file(&scratch);
        }
        written.doing("write", &path)?;
        self.sync()?;
        Ok(Blob { name: name.to_owned(), path, start: 0, len: parts.iter().map(|part| part.len() as u64).sum() })
    }

    pub fn sync(&self) -> Result<()> {
        File::open(&self.0).and_then(|folder| folder.sync_all()).doing("sync", &self.0)
    }

    /// Renames first, so that a half-removed folder is never mistaken for a damaged one.
    pub fn remove(&self, name: &str) -> Result<()> {
        let (path, scratch) = (self.0.join(name), self.0.join(format!("{name}{SCRATCH}")));
        fs::rename(&path, &scratch).doing("remove", &path)?;
        remove_scratch(&scratch);
        Ok(())
    }

    pub fn remove_leftovers(&self) -> Result<()> {
        let is_ours = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_digit()) || name.starts_with("live-") || incoming::is_incoming(name)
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
        self.sync().map(|()| aside)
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
