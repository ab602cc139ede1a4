//! The log's one writer. Appends that arrive during a sync share the next one.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{oneshot, watch};

use crate::fair_share::Tally;
use crate::folder::{Folder, Mark};
use crate::identity::IDENTITY;
use crate::live::Live;
use crate::record::{Framed, write_frame};
use crate::{Archive, Disk, Error, Identity, Link, LogWriter, Record, Result, Seq};

/// The live records are also held in memory, and are read again at each start.
const SEAL_BYTES: usize = 1 << 20;
const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(crate) struct Shared {
    pub folder: Folder,
    pub archive: RwLock<Archive>,
    /// Held while old files are removed or copied.
    pub housekeeping: Mutex<()>,
    /// What each thinned file holds, by its name and length.
    pub tallies: Mutex<BTreeMap<(String, u64), Tally>>,
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// The last record that is on disk.
    pub head: Link,
    /// Why appends are waiting, such as a full disk. They resume by themselves.
    pub failure: Option<String>,
    /// Bytes appended since the newest snapshot.
    pub unsnapshotted_bytes: u64,
    pub last_commit: Duration,
}

pub(crate) struct Append {
    pub records: Vec<Record>,
    pub done: oneshot::Sender<()>,
}

pub(crate) enum Request {
    Append(Append),
    Seal(oneshot::Sender<Link>),
    Rewrite(Seq, Rewrite, oneshot::Sender<Result<()>>),
    Close(oneshot::Sender<()>),
}

/// A group of appends, ready to be written.
struct Commit {
    bytes: Vec<u8>,
    frames: Vec<Framed>,
    head: Link,
    waiters: Vec<oneshot::Sender<()>>,
    started: Instant,
}

/// Changes the sealed files, while there are no others.
type Rewrite = Box<dyn FnOnce(&Folder, &Archive) -> Result<()> + Send>;

fn unsnapshotted_bytes(archive: &Archive) -> u64 {
    let covered = archive.snapshots.last().map_or(0, |snapshot| snapshot.seq);
    archive.segments.iter().filter(|segment| segment.last > covered).map(|segment| segment.blob.len).sum()
}

pub(crate) struct Writer {
    shared: Arc<Shared>,
    disk: Arc<dyn Disk>,
    inbox: mpsc::Receiver<Request>,
    /// The commit that the disk has yet to take. Nothing else is served meanwhile, so decisions stop.
    unwritten: Option<Commit>,
    /// The request that ended the last group of appends.
    next: Option<Request>,
    /// `None` after an error, since a sled handle never works again once a write has failed.
    live: Option<Live>,
    live_name: Option<String>,
    live_bytes: usize,
    mark: Mark,
    report: watch::Sender<Status>,
    _lock: File,
    _open: watch::Sender<()>,
}

impl LogWriter for Writer {
    fn run(mut self: Box<Self>) {
        while let Some(writer) = self.serve(|inbox| inbox.recv().ok()).filter(|writer| writer.unwritten.is_some()) {
            std::thread::sleep(RETRY_DELAY);
            self = writer;
        }
    }

    fn serve_waiting(self: Box<Self>) -> Option<Box<dyn LogWriter>> {
        Some(self.serve(|inbox| inbox.try_recv().ok())?)
    }
}

impl Writer {
    /// It keeps `lock` and `open` until the log is closed.
    pub fn new(
        shared: Arc<Shared>,
        disk: Arc<dyn Disk>,
        inbox: mpsc::Receiver<Request>,
        mark: Mark,
        lock: File,
        open: watch::Sender<()>,
    ) -> Result<Self> {
        let archive = shared.archive.read().clone();
        let live = Live::create(&*disk, &shared.folder, archive.sealed)?;
        let status =
            Status { head: archive.head(), unsnapshotted_bytes: unsnapshotted_bytes(&archive), ..Status::default() };
        Ok(Self {
            shared,
            disk,
            inbox,
            unwritten: None,
            next: None,
            live_name: Some(live.name.clone()),
            live: Some(live),
            live_bytes: 0,
            mark,
            report: watch::Sender::new(status),
            _lock: lock,
            _open: open,
        })
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.report.subscribe()
    }

    /// Serves requests for as long as `receive` gives any, and the disk takes them. `None` once the log is closed.
    fn serve(mut self: Box<Self>, receive: fn(&mpsc::Receiver<Request>) -> Option<Request>) -> Option<Box<Self>> {
        while self.write_commit()
            && let Some(request) = self.next.take().or_else(|| receive(&self.inbox))
        {
            match request {
                Request::Append(first) => {
                    let mut group = vec![first];
                    self.next = take_appends(&self.inbox, &mut group);
                    self.unwritten = Some(self.frame(group));
                }
                Request::Seal(done) => {
                    self.persist(Self::rotate);
                    self.report.send_modify(|status| status.unsnapshotted_bytes = 0);
                    let _ = done.send(self.report.borrow().head);
                }
                Request::Rewrite(stays, change, done) => {
                    let outcome = self.rewrite(stays, change);
                    let _ = done.send(outcome);
                }
                Request::Close(done) => {
                    // The folder must be free before the caller hears of it.
                    drop(self);
                    let _ = done.send(());
                    return None;
                }
            }
        }
        Some(self)
    }

    fn frame(&self, group: Vec<Append>) -> Commit {
        let started = Instant::now();
        let mut head = self.report.borrow().head;
        let mut bytes = Vec::new();
        let mut frames = Vec::new();
        let mut waiters = Vec::new();
        for Append { records, done } in group {
            let count = records.len();
            for (index, record) in records.into_iter().enumerate() {
                let closes = index + 1 == count;
                head = Link { seq: record.seq, hash: write_frame(&mut bytes, &head.hash, &record, closes) };
                frames.push(Framed { record, closes, hash: head.hash });
            }
            waiters.push(done);
        }
        Commit { bytes, frames, head, waiters, started }
    }

    /// Returns whether nothing is left unwritten.
    fn write_commit(&mut self) -> bool {
        let Some(commit) = self.unwritten.take() else { return true };
        if !commit.frames.is_empty() && !self.attempt(|writer| writer.append_live(&commit.bytes, commit.head)) {
            self.unwritten = Some(commit);
            return false;
        }
        let Commit { bytes, frames, head, waiters, started } = commit;
        if !frames.is_empty() {
            self.live_bytes += bytes.len();
            self.shared.archive.write().push(frames);
            self.report.send_modify(|status| {
                status.head = head;
                status.last_commit = started.elapsed();
                status.unsnapshotted_bytes += bytes.len() as u64;
            });
        }
        for done in waiters {
            let _ = done.send(());
        }
        if self.live_bytes >= SEAL_BYTES {
            self.persist(Self::rotate);
        }
        true
    }

    fn append_live(&mut self, frames: &[u8], head: Link) -> Result<()> {
        if self.live.is_none() {
            self.rotate()?;
        }
        self.live.as_mut().ok_or(Error::Closed)?.append(frames)?;
        self.mark.raise(head)
    }

    fn rewrite(&mut self, stays: Seq, change: Rewrite) -> Result<()> {
        self.persist(|writer| {
            writer.seal_live()?;
            // Or else a crash halfway would look like a loss.
            writer.shared.folder.write_mark(Link::default())?;
            Ok(())
        });
        let before = self.shared.archive.read().clone();
        let outcome = change(&self.shared.folder, &before);
        let rewinds = [before.rewinds(), &[stays]].concat();
        // Also after a failure, since some files may have changed.
        self.persist(|writer| writer.read_files_again(&before.identity, &rewinds));
        outcome
    }

    fn read_files_again(&mut self, last_identity: &Identity, rewinds: &[Seq]) -> Result<()> {
        let folder = &self.shared.folder;
        let identity = Identity::decode(&folder.read(IDENTITY)?.unwrap_or_default(), &folder.0)?;
        let identity = identity.unwrap_or_else(|| last_identity.clone());
        let mut archive = Archive::of(identity, &folder.list()?).with_set_aside(folder);
        archive.rewinds = rewinds.to_vec();
        archive.find_sealed_end()?;
        let head = archive.sealed;
        let unsnapshotted_bytes = unsnapshotted_bytes(&archive);
        self.mark = folder.write_mark(head)?;
        *self.shared.archive.write() = archive;
        self.report.send_modify(|status| {
            status.head = head;
            status.unsnapshotted_bytes = unsnapshotted_bytes;
        });
        Ok(())
    }

    /// Retries until the disk takes it.
    fn persist(&mut self, mut step: impl FnMut(&mut Self) -> Result<()>) {
        while !self.attempt(&mut step) {
            std::thread::sleep(RETRY_DELAY);
        }
    }

    /// Returns whether the disk took it. The log's status says the same.
    fn attempt(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> bool {
        if let Err(error) = step(self) {
            self.live = None;
            if self.report.borrow().failure.is_none() {
                tracing::error!(%error, "the log cannot be written; decisions wait until it can");
            }
            self.report.send_modify(|status| status.failure = Some(error.to_string()));
            return false;
        }
        if self.report.send_if_modified(|status| status.failure.take().is_some()) {
            tracing::info!("the log can be written again");
        }
        true
    }

    /// Seals the live records and starts an empty sled. Any step can be repeated after a failure.
    fn rotate(&mut self) -> Result<()> {
        self.seal_live()?;
        let head = self.shared.archive.read().head();
        let live = Live::create(&*self.disk, &self.shared.folder, head)?;
        self.live_name = Some(live.name.clone());
        self.live = Some(live);
        Ok(())
    }

    fn seal_live(&mut self) -> Result<()> {
        let folder = &self.shared.folder;
        let archive = self.shared.archive.read().clone();
        if let Some(segment) = folder.seal(archive.sealed, archive.unsealed())? {
            self.shared.archive.write().note_sealed(segment);
        }
        self.live = None;
        self.live_bytes = 0;
        if let Some(name) = &self.live_name {
            folder.remove(name)?;
            self.live_name = None;
        }
        Ok(())
    }
}

/// Adds the appends that are waiting to `group`. Returns the first request of another kind.
fn take_appends(inbox: &mpsc::Receiver<Request>, group: &mut Vec<Append>) -> Option<Request> {
    for request in inbox.try_iter() {
        match request {
            Request::Append(append) => group.push(append),
            other => return Some(other),
        }
    }
    None
}
