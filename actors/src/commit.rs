//! What an actor has put on disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{Balancer, Entry, Machine, Name, Pool, Stream, World};

/// Entries that are on disk, and the state after them.
#[derive(Clone, Debug)]
pub struct Commit {
    pub state: State,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
pub enum State {
    Pool(Arc<Pool>),
    Balancer(Arc<Balancer>),
}

impl State {
    /// A stream's state in `world`. The system stream has none.
    pub fn of(stream: &Stream, world: &World) -> Option<Self> {
        match stream {
            Stream::System => None,
            Stream::Pool(name) => Some(Self::Pool(world.pool_or_new(name))),
            Stream::Balancer(name) => Some(Self::Balancer(get_or_new(&world.balancers, name))),
        }
    }

    pub fn store_in(&self, world: &mut World) {
        match self {
            Self::Pool(pool) => world.store_pool(pool),
            Self::Balancer(balancer) => {
                store(&mut world.balancers, balancer);
            }
        }
    }
}

pub(crate) fn get_or_new<M: Machine>(states: &BTreeMap<Name, Arc<M>>, name: &Name) -> Arc<M> {
    states.get(name).cloned().unwrap_or_else(|| Arc::new(M::new(name.clone())))
}

/// Puts a state among the others, or takes it out if it no longer exists. Returns the one that was there.
pub(crate) fn store<M: Machine>(states: &mut BTreeMap<Name, Arc<M>>, state: &Arc<M>) -> Option<Arc<M>> {
    if state.exists() { states.insert(state.name().clone(), state.clone()) } else { states.remove(state.name()) }
}
