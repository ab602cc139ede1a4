use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Balancer, Event, Machine, Meta, Millis, Name, Pool, Seq, SystemEvent};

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
        self.seq = meta.seq;
        self.epoch = meta.epoch;
        self.time = meta.time;
        match event {
            Event::System(SystemEvent::Started { rules, cluster, .. }) => {
                self.rules = *rules;
                self.cluster = cluster.clone();
            }
            Event::System(_) => {}
            Event::Pool(name, event) => apply_to(&mut self.pools, name, event, meta),
            Event::Balancer(name, event) => apply_to(&mut self.balancers, name, event, meta),
        }
    }
}

/// The pools and balancers as they are on disk. An actor sees the others only through this.
pub trait Recorded {
    fn pool(&self, name: &str) -> Option<Arc<Pool>>;

    fn balancer(&self, name: &str) -> Option<Arc<Balancer>>;
}

impl Recorded for World {
    fn pool(&self, name: &str) -> Option<Arc<Pool>> {
        self.pools.get(name).cloned()
    }

    fn balancer(&self, name: &str) -> Option<Arc<Balancer>> {
        self.balancers.get(name).cloned()
    }
}

fn apply_to<M: Machine>(states: &mut BTreeMap<Name, Arc<M>>, name: &Name, event: &M::Event, meta: Meta) {
    let state = Arc::make_mut(states.entry(name.clone()).or_insert_with(|| Arc::new(M::new(name.clone()))));
    state.apply(event, meta);
    if !state.exists() {
        states.remove(name);
    }
}
