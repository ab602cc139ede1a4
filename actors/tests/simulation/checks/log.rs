//! The log alone gives the state, and its inputs give its decisions.

use berth_actors::model::World;
use berth_actors::replay::{self, Verifier};

use crate::disk::Volume;

/// Returns the state at the end of the log.
pub fn replays(volume: &Volume) -> World {
    let (mut world, mut verifier) = (World::default(), Verifier::default());
    for record in &volume.records {
        let entry = replay::decode(record).unwrap();
        assert!(entry.cause.is_none_or(|cause| cause < record.seq), "record {} precedes its cause", record.seq);
        verifier.check(&world, &entry).unwrap_or_else(|found| panic!("the rules decide otherwise now: {found:?}"));
        world.apply(&entry.event, entry.meta);
    }
    verifier.finish().unwrap_or_else(|found| panic!("the log lacks a decision: {found:?}"));
    assert!(verifier.skipped == 0, "decisions were taken on trust");
    assert!(volume.snapshot.is_none() || volume.replay() == world, "the snapshot gives another state than the log");
    world
}
