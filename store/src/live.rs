//! The sled database that takes appends: a link, then the frames that follow it, in chunks.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use crate::error::{Doing, damaged};
use crate::folder::Folder;
use crate::record::Run;
use crate::{Link, Result};

/// Larger values make sled spill pages into blob files, which the sync of `db` does not cover.
const CHUNK_BYTES: usize = 2048;
const READ_DEADLINE: Duration = Duration::from_secs(60);

pub(crate) struct Live {
    pub name: String,
    path: PathBuf,
    db: sled::Db,
    /// sled's own flush is `sync_file_range`, which reaches neither metadata nor the drive's cache.
    file: File,
    next_chunk: u64,
}

pub(crate) fn is_live(name: &str) -> bool {
    name.strip_prefix("live-").is_some_and(|rest| !rest.contains('.'))
}

fn open_sled(path: &Path) -> io::Result<sled::Db> {
    Ok(sled::Config::new().path(path).cache_capacity(1 << 20).flush_every_ms(None).open()?)
}

impl Live {
    pub fn create(folder: &Folder, previous: Link) -> Result<Self> {
        // A fresh name, since a closed sled's threads can touch its folder a little longer.
        let name = format!("live-{:016}-{}", previous.seq + 1, uuid::Uuid::new_v4().simple());
        let created = Self::create_named(folder, &name, previous);
        if created.is_err() {
            // Whatever stays is removed at the next start.
            let _ = folder.remove(&name);
        }
        created
    }

    fn create_named(folder: &Folder, name: &str, previous: Link) -> Result<Self> {
        let path = folder.0.join(name);
        let db = open_sled(&path).doing("create", &path)?;
        let file = File::open(path.join("db")).doing("open", &path)?;
        let mut live = Self { name: name.to_owned(), path: path.clone(), db, file, next_chunk: 0 };
        live.append(&previous.to_bytes())?;
        File::open(path.join("conf")).and_then(|conf| conf.sync_all()).doing("sync", &path)?;
        Folder(path).sync()?;
        folder.sync()?;
        Ok(live)
    }

    /// Returns once all the bytes are on disk. After a crash, all are there or none.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_synced(bytes).doing("append to", &self.path)
    }

    fn write_synced(&mut self, bytes: &[u8]) -> io::Result<()> {
        // A batch costs sled a second write, which most commits can do without.
        if bytes.len() <= CHUNK_BYTES {
            let key = self.next_key();
            self.db.insert(key, bytes)?;
        } else {
            let mut batch = sled::Batch::default();
            for chunk in bytes.chunks(CHUNK_BYTES) {
                batch.insert(&self.next_key(), chunk);
            }
            self.db.apply_batch(batch)?;
        }
        self.db.flush()?;
        self.file.sync_data()
    }

    fn next_key(&mut self) -> [u8; 8] {
        let key = self.next_chunk.to_be_bytes();
        self.next_chunk += 1;
        key
    }
}

/// Reads the frames after `head`. It works on a copy, since sled rewrites whatever it opens.
pub(crate) fn read(folder: &Folder, name: &str, head: Link) -> Result<Run> {
    let copy = tempfile::tempdir().doing("create a folder in", &std::env::temp_dir())?;
    copy_files(&folder.0.join(name), copy.path()).doing("copy", &folder.0.join(name))?;
    let failed = |problem: &str| Ok(Run::failed(damaged(head.seq + 1, name, problem)));

    // On its own thread, since a damaged sled can panic or hang.
    let (sender, receiver) = mpsc::channel();
    let path = copy.path().to_owned();
    let reader = std::thread::Builder::new().name("sled-reader".into());
    reader.spawn(move || sender.send(read_chunks(&path))).doing("read", copy.path())?;
    let bytes = match receiver.recv_timeout(READ_DEADLINE) {
        Ok(Ok(bytes)) => bytes,
        Ok(Err(cause)) if cause.kind() == io::ErrorKind::StorageFull => return Err(cause).doing("read", copy.path()),
        Ok(Err(error)) => return failed(&format!("sled cannot read it ({error})")),
        Err(_) => return failed("sled crashed or hung on it"),
    };
    let Some(previous) = Link::from_bytes(&bytes) else { return failed("sled lost it") };

    let mut run = Run::read(&bytes[Link::BYTES..], previous, name);
    // A crash between sealing and removal leaves records in both places.
    let last = run.frames.last().map_or(previous.seq, |frame| frame.record.seq);
    let continues = previous == head || run.frames.iter().any(|frame| frame.link() == head);
    if last > head.seq && !continues {
        return failed("the live records do not continue the sealed ones");
    }
    run.frames.retain(|frame| frame.record.seq > head.seq);
    Ok(run)
}

fn read_chunks(path: &Path) -> io::Result<Vec<u8>> {
    let db = open_sled(path)?;
    // What follows an unreadable chunk is of no use, and the high-water mark exposes the loss.
    Ok(db.iter().values().map_while(|chunk| chunk.ok()).flat_map(|chunk| chunk.to_vec()).collect())
}

fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            fs::create_dir(&target)?;
            copy_files(&entry.path(), &target)?;
        } else {
            // Not `fs::copy`: a read-only original would give a copy that sled cannot open.
            io::copy(&mut File::open(entry.path())?, &mut File::create(target)?)?;
        }
    }
    Ok(())
}
