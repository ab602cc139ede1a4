//! What a drain waits for.

use std::fmt::{self, Display};

use super::pool::PoolClaim;
use super::{Balancer, Name, ObjectRef, Reason, Recorded};

/// Why a claim is still on a balancer that is being drained.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DrainWait {
    /// Its owner is spared, whatever the grace.
    Match,
    /// It names this balancer's address.
    Address(String),
    Room(Reason),
    /// It is still moving to this balancer.
    EarlierMove,
    /// The pool has yet to look at it.
    Pool,
    NewPorts(Name),
    /// A running pod keeps its old ports, unless an operator has set a grace.
    Pod,
    Grace,
}

impl DrainWait {
    /// For each claim on `balancer`.
    pub fn all(balancer: &Balancer, recorded: &dyn Recorded) -> Vec<(ObjectRef, Self)> {
        let Some(pool) = balancer.spec.pool().and_then(|pool| recorded.pool(pool)) else { return Vec::new() };
        let claims = balancer.reservations.keys().filter_map(|claim| Some((claim, pool.claims.get(claim)?)));
        claims.map(|(claim, known)| (claim.clone(), Self::of(known, balancer, recorded))).collect()
    }

    pub(super) fn of(known: &PoolClaim, drained: &Balancer, recorded: &dyn Recorded) -> Self {
        let claim = &known.request.owner.claim;
        let placement = &known.request.placement;
        if let Some(new) = known.reservation.as_ref().map(|it| &it.balancer).filter(|new| **new != drained.name) {
            let works = recorded.balancer(new).is_some_and(|new| new.works_for(claim));
            return if works { Self::after_move(known) } else { Self::NewPorts(new.clone()) };
        }
        let own_address = placement.address.as_ref().filter(|address| drained.has_address(address));
        match (own_address, &known.waiting) {
            (Some(address), _) => Self::Address(address.clone()),
            _ if placement.stay => Self::Match,
            (None, Some(reason)) => Self::Room(reason.clone()),
            (None, None) if known.previous.is_some() => Self::EarlierMove,
            (None, None) => Self::Pool,
        }
    }

    /// Once its new ports work.
    pub(super) fn after_move(known: &PoolClaim) -> Self {
        let owner = &known.request.owner;
        if known.request.placement.stay {
            Self::Match
        } else if owner.target.as_ref().unwrap_or(&owner.claim).kind() == "pod" {
            Self::Pod
        } else {
            Self::Grace
        }
    }
}

/// It follows "waits for".
impl Display for DrainWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Match => f.write_str("the game server's match or the pod to end"),
            Self::Address(address) => {
                write!(f, "the owner to stop asking for the address {address}, which only this balancer has")
            }
            Self::Room(reason) => write!(f, "a place on another balancer: {reason}"),
            Self::EarlierMove => f.write_str("the move to this balancer to finish"),
            Self::Pool => f.write_str("the pool to choose another balancer"),
            Self::NewPorts(balancer) => write!(f, "the new ports on {balancer} to work"),
            Self::Pod => f.write_str("the pod to end, unless a grace is set"),
            Self::Grace => f.write_str("the grace to pass"),
        }
    }
}
