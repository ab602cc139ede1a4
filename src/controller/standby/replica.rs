//! A standby's log, and the state at its head.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use berth_actors::model::World;
use berth_actors::replay;
use berth_actors::runtime::{Journal, prune};
use berth_store::{Archive, Arrived, Commits, Durable, Link, Log, Retention, Seq, Tail};
use tokio::sync::Mutex;

use super::wire::Versions;
use crate::controller::start::Store;
use crate::controller::upkeep::{Due, Schedule};
use crate::support::blocking;

const UNREADABLE: &str = "this Berth cannot read the leader's records, and may need an upgrade";

pub struct Replica {
    pub log: Log,
    data_dir: PathBuf,
    /// A change keeps the lock until it has ended, even if its caller was cancelled.
    state: Arc<Mutex<State>>,
    is_damaged: AtomicBool,
}

/// What becomes of this Berth's log when the leader's files take its place.
#[derive(Clone, Copy, PartialEq)]
pub enum OldLog {
    SetAside,
    /// The leader has all of it that is still to be kept.
    Drop,
}

struct State {
    store: Store,
    /// Commits that have arrived, and are not yet in the log.
    waiting: Vec<u8>,
    versions: Versions,
}

impl Replica {
    pub fn new(store: Store, data_dir: PathBuf) -> Self {
        let log = store.log.clone();
        let state = State { store, waiting: Vec::new(), versions: Versions::new() };
        Self { log, data_dir, state: Arc::new(state.into()), is_damaged: false.into() }
    }

    async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut state = self.state.clone().lock_owned().await;
        blocking(move || change(&mut state)).await?
    }

    /// Returns the log as it is, with everything from an earlier connection in it.
    pub async fn begin_following(&self) -> Result<Archive> {
        let data_dir = self.data_dir.clone();
        self.change(move |_| crate::doors::lbcf::remove_old_marks(&data_dir)).await?;
        self.write().await?;
        Ok(self.log.archive())
    }

    /// That of its last record.
    pub async fn epoch(&self) -> u64 {
        self.state.lock().await.store.world.epoch
    }

    /// Returns how many bytes now wait for [`Self::write`].
    pub async fn hold(&self, commits: &[u8], versions: Versions) -> usize {
        let mut state = self.state.lock().await;
        state.waiting.extend_from_slice(commits);
        state.versions = versions;
        // What this log had lost comes back from the leader.
        state.store.damage.take_if(|damage| damage.lost_up_to.is_some());
        state.waiting.len()
    }

    /// Returns the last record on disk.
    pub async fn write(&self) -> Result<Seq> {
        let mut state = self.state.clone().lock_owned().await;
        let writing = async move {
            let (begun, mut state) = blocking(move || (state.begin_write(), state)).await?;
            if let Some((durable, next)) = begun? {
                durable.wait().await?;
                state.store.world = next;
            }
            Ok(state.store.world.seq)
        };
        tokio::spawn(writing).await?
    }

    /// Sets aside what follows `point`.
    pub async fn rewind(&self, point: Link) -> Result<()> {
        self.change(move |state| {
            state.set_aside_after(point.seq)?;
            let rewound = state.store.log.rewind(point);
            state.store.world = replay::world_at(&state.store.log.archive(), Seq::MAX)?;
            Ok(rewound?)
        })
        .await
    }

    pub async fn replace(&self, arrived: Arrived, old: OldLog) -> Result<()> {
        self.change(move |state| {
            let world = replay::world_at(arrived.archive(), Seq::MAX).context(UNREADABLE)?;
            if old == OldLog::SetAside && state.store.world.seq > 0 {
                state.set_aside_after(0)?;
            }
            let replaced = state.store.log.replace(arrived);
            state.store.world =
                if replaced.is_ok() { world } else { replay::world_at(&state.store.log.archive(), Seq::MAX)? };
            Ok(replaced?)
        })
        .await?;
        self.is_damaged.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Whether an old file has failed its check since the leader's files were last copied.
    pub fn is_damaged(&self) -> bool {
        self.is_damaged.load(Ordering::Relaxed)
    }

    /// A standby takes its own snapshots, and prunes by its own flags.
    pub async fn look_after_files(&self, retention: Retention) -> Infallible {
        let mut schedule = Schedule::default();
        loop {
            if let Err(error) = self.look_once(schedule.next().await, retention).await {
                tracing::warn!("cannot look after the log's files: {error:#}");
            }
        }
    }

    async fn look_once(&self, Due { scrubs, prunes }: Due, retention: Retention) -> Result<()> {
        let log = self.log.clone();
        let damage = if scrubs { blocking(move || log.scrub()).await??.pop() } else { None };
        if let Some(damage) = &damage {
            tracing::warn!("old history is damaged, so the leader's is copied again: {}", damage.problem);
            self.is_damaged.store(true, Ordering::Relaxed);
        }
        let found_damage = damage.is_some();
        let took_snapshot = self.change(move |state| state.snapshot_if_due(found_damage, retention)).await?;
        if took_snapshot || prunes {
            let log = self.log.clone();
            blocking(move || prune(&log, retention)).await??;
        }
        Ok(())
    }

    /// The log with all that has arrived, and how far the leader's watches had come by then.
    pub async fn finish(self) -> Result<(Store, Versions)> {
        if let Err(error) = self.write().await {
            tracing::warn!("the leader's last records were refused: {error:#}");
        }
        let state = self.state.lock().await;
        Ok((state.store.clone(), state.versions.clone()))
    }
}

impl State {
    /// Also returns the state after the write. Nothing is written unless all of it continues the chain, and can be read.
    fn begin_write(&mut self) -> Result<Option<(Durable, World)>> {
        let bytes = std::mem::take(&mut self.waiting);
        if bytes.is_empty() {
            return Ok(None);
        }
        let Store { log, world, .. } = &self.store;
        let head = log.status().borrow().head;
        let commits = Commits::decode(&bytes, head)?;
        let mut next = world.clone();
        commits.records().try_for_each(|record| replay::fold(&mut next, record)).context(UNREADABLE)?;
        Ok(Some((log.append_copy(commits)?, next)))
    }

    /// Returns whether it took one. After damage one is always due, so that no start has to read across that.
    fn snapshot_if_due(&self, found_damage: bool, retention: Retention) -> Result<bool> {
        let Store { log, world, .. } = &self.store;
        let journal = Journal::new(log.clone(), world.clone(), world.epoch, 0);
        let is_due = found_damage || journal.wants_snapshot(retention);
        if is_due {
            journal.snapshot()?;
        }
        Ok(is_due)
    }

    fn set_aside_after(&self, seq: Seq) -> Result<()> {
        let Tail { first, last, path } = self.store.log.set_aside_after(seq)?;
        tracing::warn!(set_aside = %path.display(), "the leader's log does not have records {first} to {last}");
        Ok(())
    }
}
