//! What the log says of a cloud's instance.

use berth_actors::model::Balancer;

// The log keeps only an error's message, so these words are how two of them are known there.
pub const NO_INSTANCE: &str = "has no instance";
pub const OUT_OF_SERVICE: &str = "is out of service at the cloud";

/// Its id at the cloud.
pub fn id_of(balancer: &Balancer) -> Option<&str> {
    balancer.handle.as_ref()?.get("id").map(String::as_str).filter(|id| !id.is_empty())
}

/// Why the last listing found a balancer out of service, if it did.
pub fn outage(balancer: &Balancer) -> Option<&str> {
    balancer.trouble.as_ref().map(|trouble| trouble.message.as_str()).filter(|message| message.contains(OUT_OF_SERVICE))
}

/// Whether the last listing did not find a balancer where its pool's settings point.
pub fn is_missing(balancer: &Balancer) -> bool {
    balancer.trouble.as_ref().is_some_and(|trouble| trouble.message.contains(NO_INSTANCE))
}
