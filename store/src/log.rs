//! The handle to an open log, which passes requests to its writer.

use std::fs::File;
use std::sync::{Arc, mpsc};

use parking_lot::{Mutex, RwLock};
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{oneshot, watch};

use crate::error::Doing;
use crate::folder::{Folder, Mark};
use crate::snapshot::SnapshotFile;
use crate::writer::{Append, Request, Shared, Writer};
use crate::{Archive, Disk, Error, Link, Record, Result, Seq, Snapshot, Status};

/// A handle to an open log.
#[derive(Clone)]
pub struct Log {
    requests: mpsc::Sender<Request>,
    status: watch::Receiver<Status>,
    open: watch::Receiver<()>,
    disk: Arc<dyn Disk>,
    pub(crate) shared: Arc<Shared>,
}

/// Resolves when a request has been carried out on disk.
pub struct Durable<T = ()> {
    done: oneshot::Receiver<T>,
    disk: Arc<dyn Disk>,
}

impl<T> Durable<T> {
    pub async fn wait(self) -> Result<T> {
        self.done.await.map_err(|_| Error::Closed)
    }

    /// For threads outside the async runtime.
    pub fn wait_blocking(mut self) -> Result<T> {
        self.disk.note_blocking();
        // A simulated disk has finished by now, on a thread that may not block.
        match self.done.try_recv() {
            Err(TryRecvError::Empty) => self.done.blocking_recv().map_err(|_| Error::Closed),
            finished => finished.map_err(|_| Error::Closed),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SavedSnapshot {
    pub bytes: u64,
    pub time: i64,
}

impl Log {
    pub(crate) fn start(disk: Arc<dyn Disk>, archive: Archive, mark: Mark, folder: Folder, lock: File) -> Result<Self> {
        let shared = Arc::new(Shared {
            folder,
            archive: RwLock::new(archive),
            housekeeping: Mutex::new(()),
            tallies: Mutex::default(),
        });
        let (held_open, open) = watch::channel(());
        let (requests, inbox) = mpsc::channel();
        let writer = Writer::new(shared.clone(), disk.clone(), inbox, mark, lock, held_open)?;
        let status = writer.status();
        disk.start_writer(Box::new(writer)).doing("start the writer of", &shared.folder.0)?;
        Ok(Self { requests, status, open, disk, shared })
    }

    /// Appends the records, all or none, in the order of the calls. The caller numbers them, each
    /// following the last. While the disk fails, the append waits and [`Status::failure`] says why.
    pub fn append(&self, records: Vec<Record>) -> Durable {
        self.request(|done| Request::Append(Append { records, done }))
    }

    /// Seals everything appended so far. The result is the point to [`Self::save_snapshot`] at.
    pub fn seal(&self) -> Durable<Link> {
        self.request(Request::Seal)
    }

    /// Finishes earlier appends, then releases the folder.
    pub fn close(&self) -> Durable {
        self.request(Request::Close)
    }

    /// Resolves once the log is closed. Unlike following [`Self::status`], it is not woken by each commit.
    pub async fn closed(&self) {
        let _ = self.open.clone().changed().await;
    }

    /// The records up to `stays` are the same afterwards. It blocks.
    pub(crate) fn rewrite(
        &self,
        stays: Seq,
        change: impl FnOnce(&Folder, &Archive) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let _exclusive = self.shared.housekeeping.lock();
        self.request(|done| Request::Rewrite(stays, Box::new(change), done)).wait_blocking()?
    }

    fn request<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Durable<T> {
        let (done, durable) = oneshot::channel();
        // A closed log drops `done`, which the waiter sees.
        let _ = self.requests.send(request(done));
        self.disk.note_request();
        Durable { done: durable, disk: self.disk.clone() }
    }

    /// Stores the state at a sealed point. It blocks.
    pub fn save_snapshot(&self, snapshot: &Snapshot) -> Result<()> {
        let _exclusive = self.shared.housekeeping.lock();
        let seq = snapshot.link.seq;
        if self.shared.archive.read().snapshots.last().is_none_or(|newest| newest.seq < seq) {
            let blob = snapshot.write_to(&self.shared.folder)?;
            self.shared.archive.write().snapshots.push(SnapshotFile { seq, blob });
        }
        Ok(())
    }

    pub fn newest_snapshot(&self) -> Option<SavedSnapshot> {
        let newest = self.shared.archive.read().snapshots.last().cloned()?;
        Some(SavedSnapshot { bytes: newest.blob.len, time: newest.time().unwrap_or(0) })
    }

    /// Everything that is on disk now.
    pub fn archive(&self) -> Archive {
        self.shared.archive.read().clone()
    }

    /// The bytes in sealed files.
    pub fn size(&self) -> u64 {
        self.shared.archive.read().blobs().map(|blob| blob.len).sum()
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.status.clone()
    }
}
