use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::balancer::{CoolingPorts, Neighbours};
use super::pool::Retained;
use super::{
    Balancer, Event, KnownProblem, LeftCooldowns, Machine, Meta, Millis, Name, ObjectRef, Pool, ProblemKey, RecordMark,
    Seq, SystemEvent,
};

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
    /// What the deletion of each pool that is gone left running.
    pub retained: BTreeMap<Name, Vec<Retained>>,
    /// The problems that have begun and not ended.
    pub problems: OrdMap<ProblemKey, Arc<KnownProblem>>,
    /// By `BackendRecord`.
    pub record_marks: OrdMap<ObjectRef, RecordMark>,
    pub left_cooldowns: LeftCooldowns,
    /// How often the cluster has been put back to an earlier state.
    pub rollbacks: u32,
    /// Until then, an object that is missing may still be on its way from a backup.
    pub awaits_objects_until: Millis,
}

impl Neighbours for World {
    fn balancers(&self) -> impl Iterator<Item = &Balancer> {
        self.balancers.values().map(Arc::as_ref)
    }

    fn left_at(&self, address: &str) -> Option<&CoolingPorts> {
        self.left_cooldowns.at(address)
    }
}

impl World {
    /// Moves on to a record, and leaves out what it says.
    pub(super) fn pass(&mut self, meta: Meta) {
        self.seq = meta.seq;
        self.epoch = meta.epoch;
        self.time = meta.time;
    }

    pub fn apply(&mut self, event: &Event, meta: Meta) {
        self.pass(meta);
        self.left_cooldowns.apply(event, meta);
        match event {
            Event::System(event) => self.apply_system(event),
            Event::Pool(name, event) => {
                let mut pool = self.pools.remove(name).unwrap_or_else(|| self.pool_or_new(name));
                Arc::make_mut(&mut pool).apply(event, meta);
                self.store_pool(&pool);
            }
            Event::Balancer(name, event) => apply_to(&mut self.balancers, name, event, meta),
            Event::Alike(name, alike) => {
                alike.each(meta).for_each(|(event, meta)| apply_to(&mut self.balancers, name, event, meta));
            }
        }
    }

    /// A pool that does not exist yet has only what its namesakes retained.
    pub(crate) fn pool_or_new(&self, name: &Name) -> Arc<Pool> {
        self.pools.get(name).cloned().unwrap_or_else(|| {
            let retained = self.retained.get(name).cloned().unwrap_or_default();
            Arc::new(Pool { retained, ..Pool::new(name.clone()) })
        })
    }

    pub(crate) fn store_pool(&mut self, pool: &Arc<Pool>) {
        self.retained.remove(&pool.name);
        if pool.exists() {
            self.pools.insert(pool.name.clone(), pool.clone());
            return;
        }
        self.pools.remove(&pool.name);
        if !pool.retained.is_empty() {
            self.retained.insert(pool.name.clone(), pool.retained.clone());
        }
    }

    pub(crate) fn apply_system(&mut self, event: &SystemEvent) {
        match event {
            SystemEvent::Started { rules, cluster, .. } => {
                self.rules = *rules;
                self.cluster = cluster.clone();
            }
            SystemEvent::ClusterWentBack { .. } => {
                self.rollbacks = self.rollbacks.saturating_add(1);
                // A record that is missing now may have gone with the restore, and not by force.
                self.record_marks =
                    self.record_marks.keys().map(|record| (record.clone(), RecordMark::Leaving)).collect();
            }
            SystemEvent::ClusterRebuilt { awaits_until } => self.awaits_objects_until = *awaits_until,
            SystemEvent::ProblemBegan { problem, .. } | SystemEvent::ProblemChanged { problem, .. } => {
                self.problems.insert(problem.key(), problem.clone());
            }
            SystemEvent::ProblemEnded { problem, .. } => {
                self.problems.remove(&problem.key());
            }
            SystemEvent::RecordMarked { record, mark: Some(mark) } => {
                self.record_marks.insert(record.clone(), *mark);
            }
            SystemEvent::RecordMarked { record, mark: None } => {
                self.record_marks.remove(record);
            }
            _ => {}
        }
    }
}

/// The pools and balancers as the log has them. An actor sees the others only through this.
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
