//! What the log says of a cloud's instance.

use berth_actors::model::Balancer;
use berth_actors::model::balancer::FailureKind;

/// Its id at the cloud.
pub fn id_of(balancer: &Balancer) -> Option<&str> {
    balancer.handle.as_ref()?.get("id").map(String::as_str).filter(|id| !id.is_empty())
}

/// Why the last inventory found a balancer out of service, if it did.
pub fn outage(balancer: &Balancer) -> Option<&str> {
    let failure = balancer.failure.as_ref()?;
    (failure.kind == FailureKind::OutOfService).then_some(&*failure.message)
}

/// Whether the last inventory did not find a balancer where its pool's settings point.
pub fn is_missing(balancer: &Balancer) -> bool {
    balancer.failure.as_ref().is_some_and(|failure| failure.kind == FailureKind::BalancerMissing)
}
