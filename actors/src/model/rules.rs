//! Which numbers a pool may grant.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Millis;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortRules {
    pub from: u16,
    pub to: u16,
    /// The numbers that the pool's operator has blocked.
    pub blocked: BTreeSet<u16>,
    /// The numbers that the driver cannot serve. `None` if it has not said, and then any that it once
    /// named may be among `blocked`.
    pub reserved: Option<BTreeSet<u16>>,
    pub max_listeners: u32,
    pub cooldown: Millis,
    /// Whether TCP and UDP on one number are one listener, and so have one owner.
    pub has_whole_numbers: bool,
    /// A balancer's firewall has so many rules, and takes one for each listener and source range.
    pub max_firewall_rules: Option<u32>,
}

impl Default for PortRules {
    fn default() -> Self {
        Self {
            from: 1,
            to: u16::MAX,
            blocked: BTreeSet::new(),
            reserved: None,
            max_listeners: 50,
            cooldown: 600_000,
            has_whole_numbers: false,
            max_firewall_rules: None,
        }
    }
}

impl PortRules {
    pub fn allows(&self, port: u16) -> bool {
        let is_reserved = self.reserved.as_ref().is_some_and(|reserved| reserved.contains(&port));
        port != 0 && (self.from..=self.to).contains(&port) && !self.blocked.contains(&port) && !is_reserved
    }

    /// The numbers that are blocked or reserved.
    pub fn excluded(&self) -> BTreeSet<u16> {
        self.blocked.iter().chain(self.reserved.iter().flatten()).copied().collect()
    }

    /// How many numbers it allows.
    pub fn numbers(&self) -> u32 {
        let range = self.from.max(1)..=self.to;
        (range.len() - self.excluded().iter().filter(|port| range.contains(port)).count()) as u32
    }

    /// The numbers above `wanted`, wrapping. One outside the range starts at its beginning.
    pub(super) fn after(&self, wanted: u16) -> impl Iterator<Item = u16> + use<> {
        let start = if (self.from..self.to).contains(&wanted) { wanted + 1 } else { self.from };
        (start..=self.to).chain(self.from..start)
    }
}
