use std::collections::BTreeMap;
use std::sync::Arc;

use dashmap::DashMap;

use crate::model::balancer::Op;
use crate::model::{Balancer, Machine, Name, Pool, Recorded, World};
use crate::{Retry, State};

/// The recorded state, for readers that must never wait on a mailbox.
#[derive(Debug, Default)]
pub struct View {
    pools: DashMap<Name, Arc<Pool>>,
    balancers: DashMap<Name, Arc<Balancer>>,
    retries: DashMap<Name, BTreeMap<Op, Retry>>,
}

impl View {
    pub fn pool(&self, name: &str) -> Option<Arc<Pool>> {
        self.pools.get(name).map(|pool| pool.clone())
    }

    pub fn balancer(&self, name: &str) -> Option<Arc<Balancer>> {
        self.balancers.get(name).map(|balancer| balancer.clone())
    }

    /// By name.
    pub fn pools(&self) -> Vec<Arc<Pool>> {
        let mut pools: Vec<_> = self.pools.iter().map(|pool| pool.clone()).collect();
        pools.sort_by(|a, b| a.name.cmp(&b.name));
        pools
    }

    /// By name.
    pub fn balancers(&self) -> Vec<Arc<Balancer>> {
        let mut balancers: Vec<_> = self.balancers.iter().map(|balancer| balancer.clone()).collect();
        balancers.sort_by(|a, b| a.name.cmp(&b.name));
        balancers
    }

    /// The live count and next time of a failing operation. The log holds neither exactly.
    pub fn retry(&self, balancer: &str, op: &Op) -> Option<Retry> {
        self.retries.get(balancer)?.get(op).cloned()
    }

    /// How many of a balancer's operations wait to be tried again.
    pub fn failing(&self, balancer: &str) -> usize {
        self.retries.get(balancer).map_or(0, |retries| retries.len())
    }

    pub(super) fn load(&self, world: &World) {
        world.pools.values().for_each(|pool| store(&self.pools, pool));
        world.balancers.values().for_each(|balancer| store(&self.balancers, balancer));
    }

    pub(super) fn store(&self, state: &State) {
        match state {
            State::Pool(pool) => store(&self.pools, pool),
            State::Balancer(balancer) => store(&self.balancers, balancer),
        }
    }

    pub(super) fn store_retries(&self, balancer: &Name, retries: BTreeMap<Op, Retry>) {
        if retries.is_empty() {
            self.retries.remove(balancer);
        } else {
            self.retries.insert(balancer.clone(), retries);
        }
    }
}

impl Recorded for View {
    fn pool(&self, name: &str) -> Option<Arc<Pool>> {
        View::pool(self, name)
    }

    fn balancer(&self, name: &str) -> Option<Arc<Balancer>> {
        View::balancer(self, name)
    }
}

fn store<M: Machine>(states: &DashMap<Name, Arc<M>>, state: &Arc<M>) {
    if state.exists() {
        states.insert(state.name().clone(), state.clone());
    } else {
        states.remove(state.name());
    }
}
