//! Rebuilding state from the log, and running its decisions again.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use berth_store::{Archive, Query, Record, Snapshot};

use crate::State;
use crate::model::review::{Context, Memory, review};
use crate::model::{
    Batch, Class, DecodeError, Entry, Event, Meta, Name, Pool, PoolEvent, RULES_VERSION, Seq, Sharing, SystemEvent,
    World,
};

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Store(#[from] berth_store::Error),
    #[error("record {seq} cannot be read: {cause}")]
    Decode { seq: Seq, cause: DecodeError },
    #[error("the state cannot be rebuilt there, since record {0} is no longer in the log")]
    Missing(Seq),
}

/// The state in a snapshot, or the empty one without, once the `records` after it are applied.
pub fn start(snapshot: Option<&Snapshot>, records: &[Record]) -> Result<World, ReplayError> {
    let sharing = &mut Sharing::default();
    let mut world = base(snapshot, sharing)?;
    records.iter().try_for_each(|record| fold_sharing(&mut world, record, sharing))?;
    Ok(world)
}

fn base(snapshot: Option<&Snapshot>, sharing: &mut Sharing) -> Result<World, ReplayError> {
    let Some(Snapshot { link, state, .. }) = snapshot else { return Ok(World::default()) };
    World::from_snapshot(state, sharing).map_err(|cause| ReplayError::Decode { seq: link.seq, cause })
}

/// Applies the next record of the log.
pub fn fold(world: &mut World, record: &Record) -> Result<(), ReplayError> {
    let (meta, event) = next_event(world, record)?;
    world.apply(&event, meta);
    Ok(())
}

fn fold_sharing(world: &mut World, record: &Record, sharing: &mut Sharing) -> Result<(), ReplayError> {
    let (meta, event) = next_event(world, record)?;
    sharing.apply(world, event, meta);
    Ok(())
}

fn next_event(world: &World, record: &Record) -> Result<(Meta, Event), ReplayError> {
    if record.seq.saturating_sub(record.skipped) != world.seq + 1 {
        return Err(ReplayError::Missing(world.seq + 1));
    }
    Entry::decode(record).map_err(|cause| ReplayError::Decode { seq: record.seq, cause })
}

pub fn decode(record: &Record) -> Result<Entry, ReplayError> {
    Entry::from_record(record).map_err(|cause| ReplayError::Decode { seq: record.seq, cause })
}

/// The state after record `seq`, from the nearest snapshot.
pub fn world_at(archive: &Archive, seq: Seq) -> Result<World, ReplayError> {
    rebuild(archive, None, seq, Sharing::default())
}

/// Likewise, or from an `earlier` state of the same log.
pub fn rebuild(
    archive: &Archive,
    earlier: Option<World>,
    seq: Seq,
    mut sharing: Sharing,
) -> Result<World, ReplayError> {
    let mut world = match earlier {
        Some(world) => world,
        None => base(archive.snapshot_at(seq)?.as_ref(), &mut sharing)?,
    };
    let query = Query { range: world.seq + 1..=Seq::MAX, tags: Vec::new() };
    let stop = archive.scan(&query, |record| {
        // The first record past `seq` still shows whether any before it are missing.
        if record.seq > seq && (world.seq >= seq || record.seq - record.skipped == world.seq + 1) {
            return ControlFlow::Break(Ok(()));
        }
        let folded = fold_sharing(&mut world, record, &mut sharing);
        folded.map_or_else(|error| ControlFlow::Break(Err(error)), ControlFlow::Continue)
    })?;
    stop.transpose()?;
    sharing.finish(&mut world);
    Ok(world)
}

/// Where the rules, run again, disagree with the log.
#[derive(Clone, Debug)]
pub struct Difference {
    pub recorded: Option<Entry>,
    pub recomputed: Option<Entry>,
}

/// Runs the decisions again from the recorded inputs. It never calls a driver.
#[derive(Default)]
pub struct Verifier {
    /// The decisions that must come next, last first.
    expected: Vec<Entry>,
    /// Decisions taken on trust: under other rules, or from an input before the first entry.
    pub skipped: u64,
    pub checked: u64,
    is_checking: bool,
    /// By pool. As in its actor, it only saves work.
    memories: BTreeMap<Name, Memory>,
}

impl Verifier {
    /// `world` is the state before `entry`.
    pub fn check(&mut self, world: &World, entry: &Entry) -> Result<(), Box<Difference>> {
        if entry.event.describe().2 == Class::Decided {
            let recomputed = self.expected.pop();
            if !self.is_checking {
                self.skipped += 1;
                return Ok(());
            }
            self.checked += 1;
            if recomputed.as_ref().is_some_and(|recomputed| recomputed.event == entry.event) {
                return Ok(());
            }
            return Err(Box::new(Difference { recorded: Some(entry.clone()), recomputed }));
        }
        self.finish()?;
        self.is_checking = world.rules == RULES_VERSION;
        if !self.is_checking {
            return Ok(());
        }
        let mut batch = Batch::new(entry.meta);
        match (State::of(&entry.event.stream(), world), entry.event.clone()) {
            (Some(State::Pool(mut pool)), Event::Pool(_, input)) => {
                self.run_pool(Arc::make_mut(&mut pool), input, world, &mut batch);
            }
            (_, Event::System(SystemEvent::Started { .. })) => self.memories.clear(),
            (Some(State::Balancer(mut state)), Event::Balancer(_, input)) => {
                batch.run(Arc::make_mut(&mut state), input, None);
            }
            (Some(State::Balancer(mut state)), Event::Alike(_, inputs)) => {
                batch.run_alike(Arc::make_mut(&mut state), inputs, None);
            }
            _ => {}
        }
        self.expected = batch.entries.into_iter().skip(1).rev().collect();
        Ok(())
    }

    fn run_pool(&mut self, pool: &mut Pool, input: PoolEvent, world: &World, batch: &mut Batch) {
        let memory = self.memories.entry(pool.name.clone()).or_default();
        if let PoolEvent::Reviewed { is_patient, obtainable } = input {
            let can_get_address = &|_: &_, address: &str| obtainable.contains(address);
            review(pool, batch, &Context { recorded: world, can_get_address, is_patient }, memory);
        } else {
            memory.note(&input, pool);
            batch.run(pool, input, None);
        }
    }

    /// Call this at the end of the log.
    pub fn finish(&mut self) -> Result<(), Box<Difference>> {
        match self.expected.pop() {
            Some(entry) => Err(Box::new(Difference { recorded: None, recomputed: Some(entry) })),
            None => Ok(()),
        }
    }
}
