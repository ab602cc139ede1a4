//! When each cooling port is free, by the steady clock. The log has only a wall-clock time, and
//! setting that clock must neither end a cooldown early nor prolong it.

use std::collections::BTreeMap;

use crate::model::{Balancer, BalancerEvent, ListenerKey, Millis};

#[derive(Default)]
pub(super) struct Cooldowns(BTreeMap<ListenerKey, End>);

struct End {
    /// As the log has it. Another value is another cooldown.
    recorded: Millis,
    /// By the steady clock: when the cooldown began, and when it ends unless the pool has shortened it since.
    began: Millis,
    latest: Millis,
    steady: Millis,
}

impl Cooldowns {
    /// Starts timing the balancer's new cooldowns, follows a lower setting, and forgets those that are over.
    pub(super) fn follow(&mut self, balancer: &Balancer, wall: Millis, steady: Millis) {
        self.0.retain(|key, end| balancer.cooling.get(key).is_some_and(|cooling| cooling.until == end.recorded));
        for (key, cooling) in &balancer.cooling {
            let whole = cooling.inherited_length.unwrap_or(balancer.spec.rules.cooldown);
            let end = self.0.entry(key.clone()).or_insert_with(|| {
                // The release can seem to lie ahead, if the clock was set back before this start.
                let release = balancer.released.get(key.socket());
                let passed = release.map_or(0, |release| wall.saturating_sub(release.time).max(0));
                let latest = steady.saturating_add(cooling.until.saturating_sub(wall));
                End { recorded: cooling.until, began: steady.saturating_sub(passed), latest, steady: latest }
            });
            end.steady = end.latest.min(end.began.saturating_add(whole));
        }
    }

    /// The input that ends the first cooldown whose time is up.
    pub(super) fn ended(&self, balancer: &Balancer, steady: Millis) -> Option<BalancerEvent> {
        let mut due = self.0.iter().filter(|(_, end)| end.steady <= steady);
        let (key, cooling) = due.find_map(|(key, _)| balancer.cooling.get_key_value(key))?;
        Some(BalancerEvent::CooldownEnded { claim: cooling.claim.clone(), listener: key.clone() })
    }

    pub(super) fn next_end(&self) -> Option<Millis> {
        self.0.values().map(|end| end.steady).min()
    }
}
