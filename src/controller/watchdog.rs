//! Notices what would stop Berth's work in silence: a disk that hangs, and a panic.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_actors::runtime::Engine;
use berth_store::Log;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::time::{Instant, sleep, timeout};

use crate::support::host;

const INTERVAL: Duration = Duration::from_secs(1);
const DISK_DEADLINE: Duration = Duration::from_secs(8);
/// As long as the longest wait before the work is tried again, so a panic that repeats stays in sight.
const PANIC_MEMORY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Watchdog {
    hung_since: Mutex<Option<Instant>>,
    last_panic: Mutex<Option<Instant>>,
}

impl Watchdog {
    pub fn hung_disk(&self) -> Option<String> {
        let waited = self.hung_since.lock().as_ref()?.elapsed().as_secs();
        Some(format!("the disk has not finished a write to the log for {waited} s"))
    }

    pub fn recent_panic(&self) -> Option<String> {
        let is_recent = self.last_panic.lock().is_some_and(|at| at.elapsed() < PANIC_MEMORY);
        is_recent.then(|| "a task has panicked; standard error has the details".to_owned())
    }

    /// From now on every panic is logged and counted, whether or not something catches it.
    pub fn watch_for_panics(self: &Arc<Self>, count: Counter) {
        let watchdog = self.clone();
        host().on_panic(Box::new(move |panic| {
            *watchdog.last_panic.lock() = Some(Instant::now());
            count.inc();
            let place = panic.location().map(ToString::to_string);
            tracing::error!(place, "a task panicked: {}", panic.payload_as_str().unwrap_or_default());
        }));
    }

    /// Ends only with an error that Berth cannot go on after.
    pub async fn run(self: Arc<Self>, engine: Engine, log: Log) -> Result<()> {
        loop {
            sleep(INTERVAL).await;
            ensure!(engine.is_running(), "the router has panicked, so Berth stops");
            self.wait_for_writer(&log).await;
        }
    }

    /// An empty append writes nothing, but has to wait for every write before it.
    async fn wait_for_writer(&self, log: &Log) {
        let started = Instant::now();
        let mut appended = std::pin::pin!(log.append(Vec::new()).wait());
        // In steps, so that a pause of the whole process does not pass for a hung disk.
        for _ in 0..DISK_DEADLINE.div_duration_f32(INTERVAL) as u32 {
            if timeout(INTERVAL, &mut appended).await.is_ok() {
                return;
            }
        }
        *self.hung_since.lock() = Some(started);
        tracing::error!("a write to the log has taken over {DISK_DEADLINE:?}; decisions wait until the disk answers");
        // The log's status tells of a write that failed.
        let _ = appended.await;
        *self.hung_since.lock() = None;
        tracing::info!("the disk answers again");
    }
}
