//! What every driver checks before a pool takes back a balancer that its deletion retained.

use berth_actors::model::balancer::{FailureKind, Outcome};
use berth_actors::model::{Attributes, Balancer, Name};

use super::DriverContext;
use crate::capabilities::Reference;

/// Why a retained balancer stays out of its pool.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NotTakenBack {
    #[error("the retained balancer is gone, or has lost Berth's mark")]
    Unmarked,
    /// As when a pool lists it in `existing`.
    #[error("the retained balancer is already {0}")]
    InUse(Name),
}

impl From<NotTakenBack> for Outcome {
    fn from(cause: NotTakenBack) -> Self {
        Self::failed_as(FailureKind::BalancerMissing, cause)
    }
}

/// `found` is the handle of what has the balancer's mark, if anything does.
pub(super) fn check(
    context: &dyn DriverContext,
    balancer: &Balancer,
    found: Option<&Attributes>,
) -> Result<(), NotTakenBack> {
    let identity = Reference::identify(&balancer.spec.driver, found.ok_or(NotTakenBack::Unmarked)?);
    let mut others = context.balancers().into_iter().filter(|other| other.name != balancer.name);
    match others.find(|other| identity.is_some() && Reference::identify_recorded(other) == identity) {
        Some(owner) => Err(NotTakenBack::InUse(owner.name.clone())),
        None => Ok(()),
    }
}
