//! The cooldowns at addresses that a balancer has given up, until the next one there takes them over.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::balancer::{CoolingPorts, merge_cooldowns};
use super::{BalancerEvent as E, Event, Meta};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftCooldowns(BTreeMap<String, Arc<CoolingPorts>>);

impl LeftCooldowns {
    /// Some of them may be over.
    pub fn at(&self, address: &str) -> Option<&CoolingPorts> {
        self.0.get(&spelled_alike(address)).map(Arc::as_ref)
    }

    pub fn apply(&mut self, event: &Event, meta: Meta) {
        match event {
            Event::Balancer(_, E::CooldownsLeft { address, ports }) => merge_cooldowns(self.at_mut(address), ports),
            Event::Balancer(_, E::CooldownsInherited { address, ports }) => {
                self.at_mut(address).retain(|key, _| !ports.contains_key(key));
            }
            _ => return,
        }
        // Nothing records the end of a cooldown that nobody took over, so such addresses are forgotten here.
        self.0.retain(|_, ports| ports.values().any(|cooling| cooling.until > meta.time));
    }

    fn at_mut(&mut self, address: &str) -> &mut CoolingPorts {
        Arc::make_mut(self.0.entry(spelled_alike(address)).or_default())
    }
}

fn spelled_alike(address: &str) -> String {
    address.parse::<IpAddr>().map_or_else(|_| address.to_ascii_lowercase(), |ip| ip.to_string())
}
