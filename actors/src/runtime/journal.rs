//! Numbers the actors' entries and hands them to the log, in one order.

use std::sync::Arc;
use std::time::Duration;

use berth_store::{Durable, Log, Pruned, Retention, Snapshot};
use parking_lot::Mutex;

use super::now;
use crate::State;
use crate::model::{BalancerEvent, Batch, Entry, Meta, Seq, Stream, SystemEvent, World, share_of};

/// Below this, replaying is quicker than snapshots are worth.
const MIN_BYTES_BETWEEN_SNAPSHOTS: u64 = 1 << 20;
/// Likewise. A record can change thousands of backends in few bytes.
const MIN_BACKEND_CHANGES_BETWEEN_SNAPSHOTS: usize = 20_000;
/// A quiet log still needs snapshots to be pruned behind.
const MAX_TIME_BETWEEN_SNAPSHOTS: Duration = Duration::from_hours(24);

#[derive(Clone)]
pub struct Journal {
    log: Log,
    tip: Arc<Mutex<Tip>>,
}

struct Tip {
    /// The state after every entry handed over, on disk yet or not.
    world: World,
    epoch: u64,
    next: Seq,
    /// Since the last snapshot, or else the start.
    backend_changes: usize,
}

impl Journal {
    /// `world` is the state at the log's head. Numbers up to `used` belong to lost records.
    pub fn new(log: Log, world: World, epoch: u64, used: Seq) -> Self {
        let next = world.seq.max(used) + 1;
        Self { log, tip: Arc::new(Mutex::new(Tip { world, epoch, next, backend_changes: 0 })) }
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn world(&self) -> World {
        self.tip.lock().world.clone()
    }

    pub(super) fn state_of(&self, stream: &Stream) -> Option<State> {
        State::of(stream, &self.tip.lock().world)
    }

    /// Lets `decide` fill a batch and bring the world up to date with it, then appends the batch.
    /// If `decide` panics before it touches the world, nothing has happened.
    pub fn append(&self, decide: impl FnOnce(&mut Batch, &mut World)) -> Option<(Vec<Entry>, Durable)> {
        let mut tip = self.tip.lock();
        let meta = Meta { epoch: tip.epoch, seq: tip.next, time: now(), nonce: fastrand::u64(..) };
        let mut batch = Batch::new(meta);
        decide(&mut batch, &mut tip.world);
        let mut records: Vec<_> = batch.entries.iter().map(Entry::to_record).collect();
        records.first_mut()?.skipped = meta.seq - tip.world.seq - 1;
        // They are in no actor's state.
        for entry in &batch.entries {
            tip.world.left_cooldowns.apply(&entry.event, entry.meta);
            tip.backend_changes += entry.event.of_balancer().iter().flat_map(BalancerEvent::targets).count();
        }
        tip.next = batch.meta.seq;
        tip.world.seq = batch.meta.seq - 1;
        tip.world.epoch = meta.epoch;
        tip.world.time = meta.time;
        Some((batch.entries, self.log.append(records)))
    }

    /// Appends events that belong to no pool or balancer.
    pub fn note(&self, events: impl IntoIterator<Item = SystemEvent>) -> Option<(Vec<Entry>, Durable)> {
        self.append(|batch, world| {
            for event in events {
                world.apply_system(&event);
                batch.note(event);
            }
        })
    }

    /// Whether replaying since the last snapshot has come to cost more than a new one.
    pub fn wants_snapshot(&self, retention: Retention) -> bool {
        let since = self.log.status().borrow().unsnapshotted_bytes;
        let newest = self.log.newest_snapshot().unwrap_or_default();
        let is_old = now() - newest.time > MAX_TIME_BETWEEN_SNAPSHOTS.as_millis() as i64;
        // Nothing after the newest snapshot can be pruned, so a small log needs them more often.
        let least = MIN_BYTES_BETWEEN_SNAPSHOTS.min(retention.max_bytes / 8);
        since > least.max(newest.bytes) || since > 0 && is_old || self.has_changed_many_backends()
    }

    /// Whether a quarter of the state has changed, which a past state would have to hold beside the present one.
    fn has_changed_many_backends(&self) -> bool {
        let tip = self.tip.lock();
        let sets = tip.world.balancers.values().flat_map(|balancer| balancer.all_backends());
        tip.backend_changes > MIN_BACKEND_CHANGES_BETWEEN_SNAPSHOTS
            && tip.backend_changes > sets.map(|(_, backends)| backends.wanted.len()).sum::<usize>() / 4
    }

    /// Stores the current state, so that a start need not replay what led to it. It blocks.
    pub fn snapshot(&self) -> berth_store::Result<()> {
        // Under one lock, so that the sealed file ends where the state does.
        let (world, sealed) = {
            let mut tip = self.tip.lock();
            tip.backend_changes = 0;
            (tip.world.clone(), self.log.seal())
        };
        self.log.save_snapshot(&Snapshot {
            link: sealed.wait_blocking()?,
            time: world.time,
            state: world.to_snapshot(),
        })
    }

    /// Takes a snapshot if one is due, and prunes behind it. It blocks.
    pub fn maintain(&self, retention: Retention) -> berth_store::Result<Pruned> {
        if self.wants_snapshot(retention) {
            self.snapshot()?;
        }
        prune(&self.log, retention)
    }
}

/// Brings the log within `retention`, and shares what room there is fairly between namespaces. It blocks.
pub fn prune(log: &Log, retention: Retention) -> berth_store::Result<Pruned> {
    log.prune(retention, now(), &share_of)
}
