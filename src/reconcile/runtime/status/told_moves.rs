//! The moves that owners have had an Event about.

use std::collections::{BTreeSet, HashMap};

use berth_actors::model::{Millis, Name, ObjectRef};
use berth_actors::runtime::now;
use parking_lot::Mutex;

pub struct ToldMoves {
    /// Ports that opened earlier were the last Berth's to tell of, and a restart is to be silent.
    since: Millis,
    destinations: Mutex<HashMap<ObjectRef, BTreeSet<Name>>>,
}

impl Default for ToldMoves {
    fn default() -> Self {
        Self { since: now(), destinations: Mutex::default() }
    }
}

impl ToldMoves {
    /// Whether the move whose last port `opened` then has yet to be told of. From now on it counts as told.
    pub fn is_news(&self, claim: &ObjectRef, destinations: BTreeSet<Name>, opened: Millis) -> bool {
        opened >= self.since
            && self.destinations.lock().insert(claim.clone(), destinations.clone()) != Some(destinations)
    }

    pub fn forget(&self, claim: &ObjectRef) {
        self.destinations.lock().remove(claim);
    }
}
