use std::collections::BTreeMap;
use std::sync::Arc;

use berth_store::Record;
use serde::{Deserialize, Serialize};

use super::{Balancer, DecodeError, Entry, Event, Machine, Meta, Millis, Name, Pool, Seq, SystemEvent, codec};

const SNAPSHOT_VERSION: u8 = 1;
/// Every version that a release has written. An earlier one names a copy of its types, which
/// converts into a [`World`].
const SNAPSHOT_VERSIONS: [codec::Version<World>; 1] = [(SNAPSHOT_VERSION, codec::stored_as::<World, _>)];

/// Everything that the log says, up to one record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct World {
    pub seq: Seq,
    pub epoch: u64,
    pub time: Millis,
    /// The UID of `kube-system`; empty in a new log.
    pub cluster: String,
    /// The version of the rules that the latest records were decided by.
    pub rules: u32,
    pub pools: BTreeMap<Name, Arc<Pool>>,
    pub balancers: BTreeMap<Name, Arc<Balancer>>,
}

impl World {
    pub fn apply(&mut self, event: &Event, meta: Meta) {
        (self.seq, self.epoch, self.time) = (meta.seq, meta.epoch, meta.time);
        match event {
            Event::System(SystemEvent::Started { rules, cluster, .. }) => {
                (self.rules, self.cluster) = (*rules, cluster.clone());
            }
            Event::System(_) => {}
            Event::Pool(name, event) => apply_to(&mut self.pools, name, event, meta),
            Event::Balancer(name, event) => apply_to(&mut self.balancers, name, event, meta),
        }
    }

    pub fn fold(&mut self, record: &Record) -> Result<(), DecodeError> {
        Entry::decode(record).map(|(meta, event)| self.apply(&event, meta))
    }

    pub fn to_snapshot(&self) -> Vec<u8> {
        let mut bytes = vec![SNAPSHOT_VERSION];
        codec::encode(self, &mut bytes);
        bytes
    }

    pub fn from_snapshot(bytes: &[u8]) -> Result<Self, DecodeError> {
        codec::decode_snapshot(bytes, &SNAPSHOT_VERSIONS)
    }
}

fn apply_to<M: Machine>(states: &mut BTreeMap<Name, Arc<M>>, name: &Name, event: &M::Event, meta: Meta) {
    let state = Arc::make_mut(states.entry(name.clone()).or_insert_with(|| Arc::new(M::new(name.clone()))));
    state.apply(event, meta);
    if !state.exists() {
        states.remove(name);
    }
}
