//! The `service` driver.

mod checks;
mod providers;
mod recognition;
mod settings;
mod signals;

use berth_actors::model::{Attributes, Protocol};
pub use providers::{AddressRequest, INSTEAD_OF_AGENT_ON_CILIUM};
pub use recognition::{controllers_selectors, recognise};
pub use settings::service_name;
pub use signals::Signals;

use super::Capabilities;
use crate::api::ServiceSpec;
use crate::cluster::permissions::{Permission, allow_locally};
use crate::cluster::{ENDPOINT_SLICES, EVENTS, FamilyChoice, SERVICES};

/// On a Service that Berth has made: the provider of its pool then.
pub const PROVIDER_ANNOTATION: &str = "berth.dev/provider";

/// Berth starts without these, and a pool then says what it lacks.
pub const PERMISSIONS: &[Permission] = &[
    allow_locally(&SERVICES, &["get", "list", "watch", "create", "patch", "delete"]),
    Permission { subresource: "status", ..allow_locally(&SERVICES, &["patch"]) },
    allow_locally(&ENDPOINT_SLICES, &["get", "list", "watch", "create", "update", "delete"]),
    allow_locally(&EVENTS, &["list", "watch"]),
];

impl Capabilities for ServiceSpec {
    fn makes_listeners(&self) -> bool {
        true
    }

    fn check(&self) -> Result<(), String> {
        self.check_settings()
    }

    fn offers(&self, protocol: Protocol) -> bool {
        self.serves(protocol)
    }

    fn family_choice(&self) -> Option<FamilyChoice> {
        Some(self.family().map_or(FamilyChoice::First, FamilyChoice::Prefer))
    }

    fn keeps_flows(&self) -> bool {
        true
    }

    fn has_weights(&self) -> bool {
        self.agent
    }

    fn identify(&self, handle: &Attributes) -> Option<String> {
        service_name(handle).map(|name| name.to_string())
    }
}
