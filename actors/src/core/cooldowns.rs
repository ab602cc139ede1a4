//! When each cooling port is free, by the steady clock. The log has only a wall-clock time, and
//! setting that clock must neither end a cooldown early nor prolong it.

use std::collections::BTreeMap;

use crate::model::{Balancer, BalancerEvent, ListenerKey, Millis};

#[derive(Default)]
pub(super) struct Cooldowns(BTreeMap<ListenerKey, End>);

struct End {
    /// As the log has it. Another value is another cooldown.
    recorded: Millis,
    steady: Millis,
}

impl Cooldowns {
    /// Starts timing the balancer's new cooldowns, and forgets those that are over.
    pub(super) fn follow(&mut self, balancer: &Balancer, wall: Millis, steady: Millis) {
        self.0.retain(|key, end| balancer.cooling.get(key).is_some_and(|cooling| cooling.until == end.recorded));
        for (key, cooling) in &balancer.cooling {
            if !self.0.contains_key(key) {
                // More than a whole cooldown can seem to be left if the clock was set back before this start.
                let whole = cooling.inherited_length.unwrap_or(balancer.spec.rules.cooldown);
                let left = cooling.until.saturating_sub(wall).min(whole);
                self.0.insert(key.clone(), End { recorded: cooling.until, steady: steady.saturating_add(left) });
            }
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
