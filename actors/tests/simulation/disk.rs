//! A volume: the records that have been synced, and a snapshot.

use berth_actors::model::{Stamp, World};
use berth_actors::replay;
use berth_store::Record;

#[derive(Clone, Default)]
pub struct Volume {
    pub records: Vec<Record>,
    /// The number of records after each append.
    pub ends: Vec<usize>,
    /// The number of records that it covers, and its bytes.
    pub snapshot: Option<(usize, Vec<u8>)>,
}

fn stamp(record: &Record) -> Stamp {
    Stamp { epoch: record.epoch, seq: record.seq }
}

impl Volume {
    pub fn append(&mut self, records: Vec<Record>) {
        self.records.extend(records);
        self.ends.push(self.records.len());
    }

    /// Keeps only its first `appends`.
    pub fn roll_back(&mut self, appends: usize) {
        self.ends.truncate(appends);
        self.records.truncate(self.ends.last().copied().unwrap_or(0));
        self.snapshot.take_if(|(covered, _)| *covered > self.records.len());
    }

    pub fn head(&self) -> Stamp {
        self.records.last().map(stamp).unwrap_or_default()
    }

    pub fn contains(&self, head: Stamp) -> bool {
        head == Stamp::default() || self.records.iter().any(|record| stamp(record) == head)
    }

    /// The state as a start rebuilds it.
    pub fn replay(&self) -> World {
        let (covered, mut world) = match &self.snapshot {
            Some((covered, bytes)) => (*covered, World::from_snapshot(bytes, &mut Default::default()).unwrap()),
            None => (0, World::default()),
        };
        self.records[covered..].iter().for_each(|record| replay::fold(&mut world, record).unwrap());
        world
    }
}
