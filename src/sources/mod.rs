//! Sources turn objects into wishes. None has an allocator, a retry loop or a driver call.
//!
//! A source is a function of one object, its subject, and of whatever else it reads through a
//! [`Reader`]. It is run again when any of that changes.

pub mod claim;
mod members;
pub mod pool;
mod reactor;
mod reader;

use berth_actors::Wish;
use berth_actors::model::{ObjectRef, Seen};
pub use reactor::{Cache, Inlet, Reactor, Shared};
pub use reader::Reader;

use crate::cluster::{BALANCERS, PODS, POOLS, PORT_CLAIMS, SERVICES};
use crate::controller::Api;

/// What sources need to know of how Berth was started.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Berth's own namespace.
    pub namespace: String,
    pub apis: Vec<Api>,
}

impl Settings {
    pub fn serves(&self, api: Api) -> bool {
        self.apis.contains(&api)
    }

    /// The kinds of subject. Whatever the log holds of other kinds is frozen.
    pub fn kinds(&self) -> Vec<&'static str> {
        let pools = [POOLS.id, BALANCERS.id, PORT_CLAIMS.id, SERVICES.id, PODS.id];
        pools.into_iter().filter(|_| self.serves(Api::Pools)).collect()
    }
}

/// What a subject wishes for now. A claim that it wished for before and no longer does is withdrawn.
fn wishes(reader: &Reader, subject: &ObjectRef, seen: Seen) -> Vec<Wish> {
    match subject.kind() {
        kind if kind == POOLS.id => vec![pool::wish(reader, subject, seen)],
        kind if kind == BALANCERS.id => pool::orders(reader, subject, seen).into_iter().collect(),
        _ => claim::wish(reader, subject)
            .map(|wish| Wish::Claim(subject.clone(), Some(wish), seen))
            .into_iter()
            .collect(),
    }
}
