use serde::{Deserialize, Serialize};

use crate::model::balancer::{Origin, Retire};
use crate::model::{Attributes, EveryPort, Millis, PortRules};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolSpec {
    /// Says which driver to call. It holds no secret.
    pub driver: String,
    /// How many balancers it may create; `None` for never.
    pub create_max: Option<u32>,
    /// The driver's request to create one, as text.
    pub parameters: String,
    pub existing: Vec<Attributes>,
    pub rules: PortRules,
    pub every_port: EveryPort,
    /// Namespaces never share a balancer.
    pub per_namespace: bool,
    /// Choose the emptiest balancer rather than the fullest.
    pub spread: bool,
    /// What becomes of an empty balancer that Berth created; `None` keeps it in the pool.
    pub reclaim: Option<Retire>,
    pub max_ports_per_namespace: Option<u32>,
    /// How many balancers the lists of one namespace may take, where each has one list.
    pub max_lists_per_namespace: u32,
    pub batch_window: Millis,
    pub deleting: bool,
}

/// What a pool knows of one of its balancers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolBalancer {
    pub origin: Origin,
    pub retire: Option<Retire>,
}

/// A balancer that a pool's deletion left running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retained {
    /// The id of its creation.
    pub id: String,
    /// The pool's `driver` and `parameters` then. Under others it may be out of reach, or of the wrong kind.
    pub driver: String,
    pub parameters: String,
}
