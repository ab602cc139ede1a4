//! The one thread that writes. Appends that arrive during a sync share the next one.

use std::fs::File;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{oneshot, watch};

use crate::error::Doing;
use crate::folder::{Folder, IDENTITY, Mark};
use crate::live::Live;
use crate::open::seal;
use crate::record::{Framed, write_frame};
use crate::snapshot::SnapshotFile;
use crate::{Archive, Error, Identity, Link, Record, Result, Seq, Snapshot};

/// The live records are also held in memory, and are read again at each start.
const SEAL_BYTES: usize = 1 << 20;
const RETRY_DELAY: Duration = Duration::from_millis(500);

/// A handle to an open log.
#[derive(Clone)]
pub struct Log {
    requests: mpsc::Sender<Request>,
    status: watch::Receiver<Status>,
    open: watch::Receiver<()>,
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub folder: Folder,
    pub archive: RwLock<Archive>,
    /// Held while old files are removed or copied.
    pub housekeeping: Mutex<()>,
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

/// Resolves when a request has been carried out on disk.
pub struct Durable<T = ()>(oneshot::Receiver<T>);

impl<T> Durable<T> {
    pub async fn wait(self) -> Result<T> {
        self.0.await.map_err(|_| Error::Closed)
    }

    /// For threads outside the async runtime.
    pub fn wait_blocking(self) -> Result<T> {
        self.0.blocking_recv().map_err(|_| Error::Closed)
    }
}

enum Request {
    Append(Vec<Record>, oneshot::Sender<()>),
    Seal(oneshot::Sender<Link>),
    Rewrite(Seq, Rewrite, oneshot::Sender<Result<()>>),
    Close(oneshot::Sender<()>),
}

/// Changes the sealed files, while there are no others.
type Rewrite = Box<dyn FnOnce(&Folder, &Archive) -> Result<()> + Send>;

fn unsnapshotted_bytes(archive: &Archive) -> u64 {
    let covered = archive.snapshots.last().map_or(0, |snapshot| snapshot.seq);
    archive.segments.iter().filter(|segment| segment.last > covered).map(|segment| segment.blob.len).sum()
}

impl Log {
    pub(crate) fn start(archive: Archive, mark: Mark, folder: Folder, lock: File) -> Result<Self> {
        let live = Live::create(&folder, archive.sealed)?;
        let unsnapshotted_bytes = unsnapshotted_bytes(&archive);
        let (report, status) =
            watch::channel(Status { head: archive.head(), unsnapshotted_bytes, ..Status::default() });
        let shared = Arc::new(Shared { folder, archive: RwLock::new(archive), housekeeping: Mutex::new(()) });
        let (requests, inbox) = mpsc::channel();
        let (live_name, live) = (Some(live.name.clone()), Some(live));
        let (_open, open) = watch::channel(());
        let writer =
            Writer { shared: shared.clone(), live, live_name, live_bytes: 0, mark, report, _lock: lock, _open };
        let thread = std::thread::Builder::new().name("log-writer".into());
        thread.spawn(move || writer.run(&inbox)).doing("start the writer of", &shared.folder.0)?;
        Ok(Self { requests, status, open, shared })
    }

    /// Appends the records, all or none, in the order of the calls. The caller numbers them, each
    /// following the last. While the disk fails, the append waits and [`Status::failure`] says why.
    pub fn append(&self, records: Vec<Record>) -> Durable {
        self.request(|done| Request::Append(records, done))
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
        Durable(durable)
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

    /// The size and time of the newest snapshot.
    pub fn newest_snapshot(&self) -> Option<(u64, i64)> {
        let newest = self.shared.archive.read().snapshots.last().cloned()?;
        Some((newest.blob.len, newest.time().unwrap_or(0)))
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

struct Writer {
    shared: Arc<Shared>,
    /// `None` after an error, since a sled handle never works again once a write has failed.
    live: Option<Live>,
    live_name: Option<String>,
    live_bytes: usize,
    mark: Mark,
    report: watch::Sender<Status>,
    _lock: File,
    _open: watch::Sender<()>,
}

impl Writer {
    fn run(mut self, inbox: &mpsc::Receiver<Request>) {
        let mut next = None;
        while let Some(request) = next.take().or_else(|| inbox.recv().ok()) {
            match request {
                Request::Append(records, done) => {
                    let mut group = vec![(records, done)];
                    next = inbox.try_iter().find_map(|request| match request {
                        Request::Append(records, done) => {
                            group.push((records, done));
                            None
                        }
                        other => Some(other),
                    });
                    self.commit(group);
                }
                Request::Seal(done) => {
                    self.persist(Self::rotate);
                    self.report.send_modify(|status| status.unsnapshotted_bytes = 0);
                    let _ = done.send(self.report.borrow().head);
                }
                Request::Rewrite(stays, change, done) => _ = done.send(self.rewrite(stays, change)),
                Request::Close(done) => {
                    drop(self);
                    let _ = done.send(());
                    return;
                }
            }
        }
    }

    fn commit(&mut self, group: Vec<(Vec<Record>, oneshot::Sender<()>)>) {
        let started = Instant::now();
        let mut head = self.report.borrow().head;
        let (mut bytes, mut frames, mut waiters) = (Vec::new(), Vec::new(), Vec::new());
        for (records, done) in group {
            let count = records.len();
            for (index, record) in records.into_iter().enumerate() {
                let closes = index + 1 == count;
                head = Link { seq: record.seq, hash: write_frame(&mut bytes, &head.hash, &record, closes) };
                frames.push(Framed { record, closes, hash: head.hash });
            }
            waiters.push(done);
        }
        if !frames.is_empty() {
            self.persist(|writer| {
                if writer.live.is_none() {
                    writer.rotate()?;
                }
                writer.live.as_mut().ok_or(Error::Closed)?.append(&bytes)?;
                writer.mark.raise(head)
            });
            self.live_bytes += bytes.len();
            self.shared.archive.write().push(frames);
            self.report.send_modify(|status| {
                (status.head, status.last_commit) = (head, started.elapsed());
                status.unsnapshotted_bytes += bytes.len() as u64;
            });
        }
        for done in waiters {
            let _ = done.send(());
        }
        if self.live_bytes >= SEAL_BYTES {
            self.persist(Self::rotate);
        }
    }

    fn rewrite(&mut self, stays: Seq, change: Rewrite) -> Result<()> {
        self.persist(|writer| {
            writer.seal_live()?;
            // Or else a crash halfway would look like a loss.
            writer.shared.folder.write_mark(Link::default()).map(drop)
        });
        let before = self.shared.archive.read().clone();
        let outcome = change(&self.shared.folder, &before);
        let rewinds = [before.rewinds(), &[stays]].concat();
        // Also after a failure, since some files may have changed.
        self.persist(|writer| {
            let folder = &writer.shared.folder;
            let identity = Identity::decode(&folder.read(IDENTITY)?.unwrap_or_default(), &folder.0)?;
            let mut archive = Archive::of(identity.unwrap_or(before.identity.clone()), &folder.list()?);
            archive.find_sealed_end()?;
            writer.mark = folder.write_mark(archive.sealed)?;
            let (head, unsnapshotted_bytes) = (archive.sealed, unsnapshotted_bytes(&archive));
            *writer.shared.archive.write() = Archive { rewinds: rewinds.clone(), ..archive.with_set_aside(folder) };
            writer.report.send_modify(|status| *status = Status { head, unsnapshotted_bytes, ..status.clone() });
            Ok(())
        });
        outcome
    }

    /// Retries until the disk takes it. Nothing is acknowledged meanwhile, so decisions stop.
    fn persist(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<()>) {
        while let Err(error) = attempt(self) {
            self.live = None;
            if self.report.borrow().failure.is_none() {
                tracing::error!(%error, "the log cannot be written; decisions wait until it can");
            }
            self.report.send_modify(|status| status.failure = Some(error.to_string()));
            std::thread::sleep(RETRY_DELAY);
        }
        if self.report.send_if_modified(|status| status.failure.take().is_some()) {
            tracing::info!("the log can be written again");
        }
    }

    /// Seals the live records and starts an empty sled. Any step can be repeated after a failure.
    fn rotate(&mut self) -> Result<()> {
        self.seal_live()?;
        let head = self.shared.archive.read().head();
        let live = Live::create(&self.shared.folder, head)?;
        (self.live_name, self.live) = (Some(live.name.clone()), Some(live));
        Ok(())
    }

    fn seal_live(&mut self) -> Result<()> {
        let folder = &self.shared.folder;
        let archive = self.shared.archive.read().clone();
        if let Some(segment) = seal(folder, archive.sealed, archive.unsealed())? {
            let mut shared = self.shared.archive.write();
            shared.segments.push(segment);
            shared.sealed = archive.head();
            shared.tail.clear();
        }
        (self.live, self.live_bytes) = (None, 0);
        if let Some(name) = &self.live_name {
            folder.remove(name)?;
            self.live_name = None;
        }
        Ok(())
    }
}
