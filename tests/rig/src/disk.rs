//! One process's way to its volume. An append lands a little later, and a kill loses those that have not.
//!
//! Sealed files and snapshots are real files. Only sled and the writer's thread are replaced.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_store::{Disk, LiveRecords, LogWriter};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::faults::SharedFaults;

const RECORDS: &str = "records";
const RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct SimulatedDisk {
    writer: Mutex<Option<Box<dyn LogWriter>>>,
    requested: Notify,
    is_full: Arc<AtomicBool>,
}

impl SimulatedDisk {
    pub async fn run(self: Arc<Self>, faults: Arc<SharedFaults>) {
        loop {
            self.requested.notified().await;
            faults.delay(|faults| faults.disk_delay).await;
            faults.wait_while(|faults| faults.is_disk_stuck).await;
            while faults.read(|faults| faults.is_disk_full) {
                self.serve_waiting(true);
                tokio::time::sleep(RETRY_DELAY).await;
            }
            self.serve_waiting(false);
        }
    }

    fn serve_waiting(&self, is_full: bool) {
        self.is_full.store(is_full, Ordering::Relaxed);
        let mut writer = self.writer.lock();
        *writer = writer.take().and_then(LogWriter::serve_waiting);
    }

    /// Loses the requests that wait, and frees the volume.
    pub fn lose_power(&self) {
        self.writer.lock().take();
    }
}

impl Disk for SimulatedDisk {
    fn create_live(&self, path: &Path, first: &[u8]) -> io::Result<Box<dyn LiveRecords>> {
        fs::create_dir(path)?;
        let mut file = File::create(path.join(RECORDS))?;
        file.write_all(first)?;
        Ok(Box::new(PlainFile { file, is_full: self.is_full.clone() }))
    }

    fn read_live(&self, path: &Path) -> berth_store::Result<Result<Vec<u8>, String>> {
        Ok(fs::read(path.join(RECORDS)).map_err(|error| error.to_string()))
    }

    fn start_writer(&self, writer: Box<dyn LogWriter>) -> io::Result<()> {
        *self.writer.lock() = Some(writer);
        Ok(())
    }

    fn note_request(&self) {
        self.requested.notify_one();
    }

    /// There is no other thread to wait for, so such a write lands at once.
    fn note_blocking(&self) {
        self.serve_waiting(false);
    }
}

struct PlainFile {
    file: File,
    is_full: Arc<AtomicBool>,
}

impl LiveRecords for PlainFile {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.is_full.load(Ordering::Relaxed) {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            self.file.write_all(bytes)
        }
    }
}
