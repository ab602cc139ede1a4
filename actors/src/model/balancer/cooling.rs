//! Ports that have been released, and that no stranger may have yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{DesiredPort, ListenerKey, Millis, ObjectRef, Settings};

/// A released port that only its last owner may have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cooling {
    pub claim: ObjectRef,
    pub desired: DesiredPort,
    pub until: Millis,
    /// Set if another balancer released the port: how long its pool lets a port cool.
    pub inherited_length: Option<Millis>,
}

pub type CoolingPorts = BTreeMap<ListenerKey, Arc<Cooling>>;

impl Cooling {
    /// As another balancer gets it from one whose pool has this `cooldown`.
    pub(super) fn passed_on(&self, cooldown: Millis) -> Arc<Self> {
        Arc::new(Self {
            claim: self.claim.clone(),
            desired: DesiredPort { settings: Settings::default(), ..self.desired.clone() },
            until: self.until,
            inherited_length: self.inherited_length.or(Some(cooldown)),
        })
    }
}

/// Of two cooldowns on one port, the one that ends later stays.
pub(in crate::model) fn merge(ports: &mut CoolingPorts, more: &CoolingPorts) {
    for (key, cooling) in more {
        if ports.get(key).is_none_or(|known| known.until < cooling.until) {
            ports.insert(key.clone(), cooling.clone());
        }
    }
}
