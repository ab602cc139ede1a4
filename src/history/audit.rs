//! Streams every durable record as a line of JSON.
//!
//! It reads the log at its own pace on its own thread, so a slow or broken sink delays only itself.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_actors::model::Seq;
use berth_store::Log;
use tokio::sync::oneshot;
use tracing::{info, warn};

use super::query::Reader;
use super::query::history::Line;
use super::text::json_line;

/// In the data folder: the last record that was written out.
const CURSOR: &str = "audit.cursor";
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How much of the file's end is searched for its last whole line.
const TAIL_BYTES: u64 = 1 << 20;

pub struct Audit {
    /// `None` for standard output.
    path: Option<PathBuf>,
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

impl Audit {
    pub fn new(path: &Path) -> Result<Self> {
        let path = (path != "-").then(|| path.to_owned());
        // Opening a named pipe would wait for its reader.
        if let Some(path) = path.as_ref().filter(|path| !path.exists() || path.is_file() || path.is_dir()) {
            append_to(path).with_context(|| format!("cannot write to {} (--audit-log)", path.display()))?;
        }
        Ok(Self { path })
    }

    /// The result resolves once the log has closed and its last record is out.
    pub fn start(self, data_dir: &Path, log: Log) -> Result<oneshot::Receiver<()>> {
        let cursor = data_dir.join(CURSOR);
        let saved = fs::read_to_string(&cursor).ok().and_then(|text| text.trim().parse().ok());
        // A cursor beyond the head is of a log that has been replaced.
        let written = saved.filter(|seq| *seq <= log.archive().head().seq).unwrap_or(0);
        let (done, drained) = oneshot::channel();
        let stream = Stream { path: self.path, cursor, log, written, rewinds: 0, file: None };
        let thread = std::thread::Builder::new().name("audit-log".into());
        let run = move || {
            stream.run();
            let _ = done.send(());
        };
        thread.spawn(run).context("cannot start the audit log")?;
        Ok(drained)
    }
}

struct Stream {
    path: Option<PathBuf>,
    cursor: PathBuf,
    log: Log,
    written: Seq,
    /// How many of the log's rewinds `written` has followed.
    rewinds: usize,
    file: Option<File>,
}

impl Stream {
    fn run(mut self) {
        let mut status = self.log.status();
        let mut is_failing = false;
        let mut is_open = true;
        loop {
            let outcome = self.catch_up();
            match &outcome {
                Ok(()) if is_failing => info!("the audit log is being written again"),
                Err(error) if !is_failing => warn!("the audit log is falling behind, and will catch up: {error:#}"),
                _ => {}
            }
            is_failing = outcome.is_err();
            if !is_open {
                return;
            } else if is_failing {
                std::thread::sleep(RETRY_DELAY);
                is_open = status.has_changed().is_ok();
            } else {
                is_open = futures::executor::block_on(status.changed()).is_ok();
            }
        }
    }

    fn catch_up(&mut self) -> Result<()> {
        let reader = Reader::stopped(self.log.archive());
        let rewinds = reader.archive.rewinds();
        self.written = rewinds.iter().skip(self.rewinds).copied().fold(self.written, Seq::min);
        self.rewinds = rewinds.len();
        let mut file = match self.file.take().filter(|file| !self.is_rotated(file)) {
            Some(file) => file,
            None => self.open(&reader)?,
        };
        let before = self.written;
        let outcome = reader.scan(before + 1..=reader.head(), &[], |record| {
            let mut line = Line::of(record);
            // This also counts what was pruned before the sink took it.
            line.lost_before = Some(record.seq - self.written - 1).filter(|lost| *lost > 0);
            // One write a line, so that other output to the same pipe does not split it.
            file.write_all(json_line(&line)?.as_bytes())?;
            self.written = record.seq;
            Ok(true)
        });
        if self.written > before {
            // In place and of one width, so that no crash or full disk can leave it empty.
            let cursor = File::options().create(true).write(true).truncate(false).open(&self.cursor);
            let saved = cursor.and_then(|cursor| cursor.write_all_at(format!("{:020}\n", self.written).as_bytes(), 0));
            saved.with_context(|| format!("cannot write {}", self.cursor.display()))?;
        }
        outcome?;
        self.file = Some(file);
        Ok(())
    }

    fn is_rotated(&self, file: &File) -> bool {
        let identity = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|found| (found.dev(), found.ino()));
        self.path.as_ref().is_some_and(|path| identity(path.metadata()) != identity(file.metadata()))
    }

    /// Opens the sink. A file's last line overrides the cursor, which a crash can leave behind it.
    fn open(&mut self, reader: &Reader) -> Result<File> {
        // Its own descriptor, so that a blocked write holds no lock that other output needs.
        let Some(path) = &self.path else { return Ok(io::stdout().as_fd().try_clone_to_owned()?.into()) };
        let mut file = append_to(path).with_context(|| format!("cannot open {}", path.display()))?;
        let tail = tail(path).unwrap_or_default();
        if tail.last().is_some_and(|byte| *byte != b'\n') {
            file.write_all(b"\n")?;
        }
        let last = tail.rsplit(|byte| *byte == b'\n').find_map(|line| serde_json::from_slice::<Line>(line).ok());
        if let Some(last) = last.filter(|last| last.seq > self.written) {
            // After a rollback the same number is another record.
            let record = reader.first(last.seq..=last.seq, &[])?;
            if record.is_some_and(|record| (record.epoch, record.time) == (last.epoch, last.time.0)) {
                self.written = last.seq;
            }
        }
        Ok(file)
    }
}

fn tail(path: &Path) -> Result<Vec<u8>> {
    ensure!(path.is_file(), "only a file can be read back");
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut bytes = vec![0; size.min(TAIL_BYTES) as usize];
    file.read_exact_at(&mut bytes, size.saturating_sub(TAIL_BYTES))?;
    Ok(bytes)
}
