//! What a balancer's pool, object or operator wants of it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::{Attributes, EveryPort, Millis, Name, PortRules};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub kind: Kind,
    /// Says which driver to call. It holds no secret.
    pub driver: String,
    pub origin: Origin,
    /// The driver's request to create it, as text.
    pub parameters: String,
    pub attributes: Attributes,
    /// Send the attributes again this often, even when nothing changed.
    pub resync: Option<Millis>,
    /// Hold back registrations for this long, so that they go out together.
    pub batch_window: Millis,
    pub rules: PortRules,
    pub every_port: EveryPort,
    /// Its pool no longer lists it, so it takes no new claims.
    pub delisted: bool,
    /// What to do with it once it is empty.
    pub retire: Option<Retire>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// It grants ports to the claims of this pool, and each port's listener has backends.
    Pooled(Name),
    /// It grants no ports and has its backends itself, as LBCF's balancers do.
    #[default]
    Standalone,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// Berth creates it, with the same id on every attempt.
    Created { id: String },
    /// It was there before, and is never deleted.
    Existing { handle: Attributes },
    /// An earlier pool of this name created it with this id, and left it running. The driver's creation only
    /// finds it, and fails as [`BalancerMissing`](super::FailureKind::BalancerMissing) if it is no longer Berth's.
    Retained { id: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retire {
    Delete,
    /// Stop managing it, and leave it running.
    Retain,
}

/// What an operator asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Controls {
    pub unschedulable: bool,
    pub drain: bool,
    /// Take it out of its pool once it is empty.
    pub remove: bool,
    /// Record ids whose removal is to count as done without the driver.
    pub abandon: BTreeSet<String>,
}

impl Spec {
    pub fn pool(&self) -> Option<&Name> {
        match &self.kind {
            Kind::Pooled(pool) => Some(pool),
            Kind::Standalone => None,
        }
    }

    /// Its pool's name. Empty if it stands alone.
    pub fn pool_name(&self) -> &str {
        self.pool().map_or("", |pool| pool)
    }

    pub fn is_pooled(&self) -> bool {
        self.pool().is_some()
    }

    pub fn is_in(&self, pool: &str) -> bool {
        self.pool().is_some_and(|own| **own == *pool)
    }
}

impl Origin {
    /// The id of its creation, if Berth created it.
    pub fn record_id(&self) -> Option<&str> {
        match self {
            Self::Created { id } | Self::Retained { id } => Some(id),
            Self::Existing { .. } => None,
        }
    }
}

impl Default for Origin {
    fn default() -> Self {
        Self::Created { id: String::new() }
    }
}
