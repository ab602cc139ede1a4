//! What the door and the driver tell each other of LBCF's objects.

use std::time::Duration;

use berth_actors::model::balancer::BackendKey;
use berth_actors::model::{Name, ObjectRef};

use crate::hooks::{Credentials, Reach};

/// The namespace of the drivers and balancers that all tenants share.
pub const SYSTEM: &str = "kube-system";
/// The name of a Bind's balancer starts with this.
pub const BIND_KIND: &str = "bind";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// What LBCF's objects call a balancer of the log.
pub fn short_name(balancer: &str) -> &str {
    balancer.rsplit('/').next().unwrap_or_default()
}

/// How to call the server of a `LoadBalancerDriver` that Berth has accepted.
pub struct Endpoint {
    pub driver: ObjectRef,
    pub url: String,
    /// Where the server may be, if the driver is a tenant's.
    pub reach: Option<Reach>,
    pub credentials: Credentials,
    /// The hooks that the object lists, each with its timeout if it gives one.
    pub timeouts: Vec<(String, Option<Duration>)>,
}

impl Endpoint {
    pub(super) fn timeout(&self, hook: &str) -> Duration {
        let listed = self.timeouts.iter().find(|(name, _)| name == hook);
        listed.and_then(|(_, timeout)| *timeout).unwrap_or(DEFAULT_TIMEOUT)
    }
}

/// The waits after a failed call.
#[derive(Clone, Copy)]
pub struct RetryDelays {
    pub first: Duration,
    pub longest: Duration,
}

/// What a server said of a call that succeeded. A status shows it, but the log does not hold it.
pub struct Success {
    pub balancer: Name,
    /// `None` if the call was about the balancer itself.
    pub backend: Option<BackendKey>,
    pub message: String,
}
