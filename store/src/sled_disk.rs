//! The real disk: live records go to sled in chunks, and the writer has a thread.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use crate::error::Doing;
use crate::{Disk, LiveRecords, LogWriter};

/// Larger values make sled spill pages into blob files, which the sync of `db` does not cover.
const CHUNK_BYTES: usize = 2048;
const READ_DEADLINE: Duration = Duration::from_secs(60);

pub struct SledDisk;

impl Disk for SledDisk {
    fn create_live(&self, path: &Path, first: &[u8]) -> io::Result<Box<dyn LiveRecords>> {
        let db = open_sled(path)?;
        let mut chunks = Chunks { db, file: File::open(path.join("db"))?, next: 0 };
        chunks.append(first)?;
        File::open(path.join("conf"))?.sync_all()?;
        File::open(path)?.sync_all()?;
        Ok(Box::new(chunks))
    }

    /// It works on a copy, since sled rewrites whatever it opens.
    fn read_live(&self, path: &Path) -> crate::Result<Result<Vec<u8>, String>> {
        let copy = tempfile::tempdir().doing("create a folder in", &std::env::temp_dir())?;
        copy_files(path, copy.path()).doing("copy", path)?;

        // On its own thread, since a damaged sled can panic or hang.
        let (sender, receiver) = mpsc::channel();
        let copied = copy.path().to_owned();
        let reader = std::thread::Builder::new().name("sled-reader".into());
        reader.spawn(move || sender.send(read_chunks(&copied))).doing("read", copy.path())?;
        match receiver.recv_timeout(READ_DEADLINE) {
            Ok(Ok(bytes)) => Ok(Ok(bytes)),
            Ok(Err(cause)) if cause.kind() == io::ErrorKind::StorageFull => Err(cause).doing("read", copy.path()),
            Ok(Err(error)) => Ok(Err(format!("sled cannot read it ({error})"))),
            Err(_) => Ok(Err("sled crashed or hung on it".into())),
        }
    }

    fn start_writer(&self, writer: Box<dyn LogWriter>) -> io::Result<()> {
        std::thread::Builder::new().name("log-writer".into()).spawn(move || writer.run())?;
        Ok(())
    }
}

struct Chunks {
    db: sled::Db,
    /// sled's own flush is `sync_file_range`, which reaches neither metadata nor the drive's cache.
    file: File,
    next: u64,
}

impl LiveRecords for Chunks {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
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
}

impl Chunks {
    fn next_key(&mut self) -> [u8; 8] {
        let key = self.next.to_be_bytes();
        self.next += 1;
        key
    }
}

fn open_sled(path: &Path) -> io::Result<sled::Db> {
    Ok(sled::Config::new().path(path).cache_capacity(1 << 20).flush_every_ms(None).open()?)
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
