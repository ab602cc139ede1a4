//! Inventories that someone has asked for. None of this is recorded.

use std::collections::BTreeSet;

use crate::model::{Balancer, ListenerKey};

#[derive(Default)]
pub(super) struct Inventories {
    /// Someone wants one that has not started yet.
    is_wanted: bool,
    /// The one in flight is one that someone wanted.
    is_wanted_one_running: bool,
    /// The listeners where a lost leader may have registered backends, in records that never reached this log.
    pub doubted: BTreeSet<ListenerKey>,
}

impl Inventories {
    pub(super) fn ask(&mut self) {
        self.is_wanted = true;
    }

    /// Also those that this log has yet to see created, since the lost leader may have made and filled them.
    pub(super) fn doubt_every_listener(&mut self, balancer: &Balancer) {
        let live = balancer.listeners.iter().filter(|(_, listener)| listener.is_live());
        self.doubted = live.map(|(key, _)| key.clone()).collect();
    }

    /// Whether one is to start as soon as it can.
    pub(super) fn is_due(&self, balancer: &Balancer) -> bool {
        let can_be_checked = |key| balancer.listeners.get(key).is_some_and(|listener| listener.can_be_checked());
        self.is_wanted || self.doubted.iter().any(can_be_checked)
    }

    pub(super) fn started(&mut self) {
        self.is_wanted_one_running = std::mem::take(&mut self.is_wanted);
    }

    /// One that someone wanted is repeated if it has failed, or is out of date.
    pub(super) fn ended(&mut self, has_answer: bool, before: &Balancer, now: &Balancer) {
        let is_usable = has_answer && !now.has_changed_since(before);
        if std::mem::take(&mut self.is_wanted_one_running) && !is_usable {
            self.is_wanted = true;
        }
        self.doubted.retain(|key| {
            let is_checked = has_answer && now.comparable(before, key).is_some();
            !is_checked && now.listeners.get(key).is_some_and(|listener| listener.is_live())
        });
    }
}
