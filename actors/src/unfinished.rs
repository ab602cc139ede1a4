//! The listeners that a driver has work for. Most of a large balancer is at rest, and is not looked at.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::balancer::Work;
use crate::model::{Balancer, ListenerKey, Millis};

#[derive(Default)]
pub(crate) struct Unfinished {
    /// The state that `listeners` is true of.
    seen: Arc<Balancer>,
    listeners: BTreeSet<ListenerKey>,
}

impl Unfinished {
    /// [`Balancer::pending`], each with its rank.
    pub(crate) fn work(&mut self, state: &Arc<Balancer>, survey_every: Option<Millis>) -> Vec<(u8, Work)> {
        if !Arc::ptr_eq(&self.seen, state) {
            self.follow(state);
        }
        let listeners = self.listeners.iter().filter_map(|key| state.listeners.get_key_value(key));
        let work = state.ranked_work(listeners, survey_every);
        debug_assert_eq!(work, state.ranked_work(state.listeners.iter(), survey_every));
        work
    }

    /// `seen` shares each listener, so one that has changed since is a copy.
    fn follow(&mut self, state: &Arc<Balancer>) {
        let seen = std::mem::replace(&mut self.seen, state.clone());
        let mut before = seen.listeners.iter().peekable();
        for (key, listener) in &state.listeners {
            while let Some((gone, _)) = before.next_if(|(old, _)| *old < key) {
                self.listeners.remove(gone);
            }
            if before.next_if(|(old, _)| *old == key).is_some_and(|(_, old)| Arc::ptr_eq(old, listener)) {
                continue;
            }
            match listener.has_work(key) {
                true => self.listeners.insert(key.clone()),
                false => self.listeners.remove(key),
            };
        }
        for (gone, _) in before {
            self.listeners.remove(gone);
        }
    }
}
