//! Inventories that someone has asked for. None of this is recorded.

use crate::model::Balancer;

#[derive(Default)]
pub(super) struct Inventories {
    /// Someone wants one that has not started yet.
    is_wanted: bool,
    /// The one in flight is one that someone wanted.
    is_wanted_one_running: bool,
}

impl Inventories {
    pub(super) fn ask(&mut self) {
        self.is_wanted = true;
    }

    /// Whether one is to start as soon as it can.
    pub(super) fn is_due(&self) -> bool {
        self.is_wanted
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
    }
}
