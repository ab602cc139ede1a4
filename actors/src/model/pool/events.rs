use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Agreement, PoolBalancer, PoolSpec, Reservation};
use crate::model::balancer::{Origin, Retire};
use crate::model::codec::events;
use crate::model::{Name, Numbers, ObjectRef, Reason, Request, Seen};

/// A balancer that could take a claim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub balancer: Name,
    /// Listener slots, less those already reserved.
    pub free: u32,
    /// The claim has a port there that it can get back.
    pub returning: bool,
    /// The driver is failing to create or list it.
    pub failing: bool,
}

events! {
    PoolEvent {
        Observed "pool-configured" 2 Configured { spec: Arc<PoolSpec>, seen: Seen }
        /// Its balancers and their claims, as found after a recovery. Reservations are newest first.
        Observed "pool-recovered" 2 Recovered {
            spec: Arc<PoolSpec>,
            balancers: BTreeMap<Name, Arc<PoolBalancer>>,
            reservations: BTreeMap<ObjectRef, Vec<Reservation>>,
        }
        /// `numbers` are those of the pool's choice that outlast the edit.
        Observed "claim-asked" 2 Asked { request: Arc<Request>, numbers: Numbers, seen: Seen }
        /// As the coordinator of a claim on several pools, it has compared what they all can give.
        Observed "pools-compared" 1 PoolsCompared { claim: ObjectRef, agreement: Agreement }
        /// It follows the claim's coordinator, or notes the numbers that a moving claim would keep.
        Observed "numbers-chosen" 1 NumbersChosen { claim: ObjectRef, numbers: Numbers }
        Observed "claim-withdrawn" 1 Withdrawn { claim: ObjectRef, seen: Seen }
        /// `obstacle` is a port that kept the claim off a balancer that had room.
        Observed "capacity-seen" 2 CapacitySeen {
            claim: ObjectRef,
            offers: Vec<Offer>,
            obstacle: Option<Reason>,
            moving: bool,
        }
        Observed "reservation-ended" 2 Answered { claim: ObjectRef, balancer: Name, refusal: Option<Reason> }
        Observed "move-finished" 1 MoveFinished { claim: ObjectRef, from: Name }
        /// `unwanted`: an operator asked for it to leave the pool.
        Observed "balancer-emptied" 1 Emptied { balancer: Name, unwanted: bool }
        Observed "balancer-removed" 1 Removed { balancer: Name }

        Decided "balancer-added" 1 Added { balancer: Name, origin: Origin }
        Decided "balancer-retired" 1 Retired { balancer: Name, retire: Retire }
        Decided "claim-reserved" 1 Reserved { claim: ObjectRef, balancer: Name }
        /// It stays where it is, with its latest request.
        Decided "claim-admitted" 1 Admitted { claim: ObjectRef }
        Decided "claim-waiting" 2 Waiting { claim: ObjectRef, reason: Reason }
        Decided "pool-closed" 1 Closed {}
    }
}

impl PoolEvent {
    pub fn claim(&self) -> Option<&ObjectRef> {
        match self {
            Self::Asked { request, .. } => Some(&request.owner.claim),
            Self::Withdrawn { claim, .. }
            | Self::PoolsCompared { claim, .. }
            | Self::NumbersChosen { claim, .. }
            | Self::CapacitySeen { claim, .. }
            | Self::Answered { claim, .. }
            | Self::MoveFinished { claim, .. }
            | Self::Reserved { claim, .. }
            | Self::Admitted { claim }
            | Self::Waiting { claim, .. } => Some(claim),
            _ => None,
        }
    }

    pub fn balancer(&self) -> Option<&Name> {
        match self {
            Self::Answered { balancer, .. }
            | Self::MoveFinished { from: balancer, .. }
            | Self::Emptied { balancer, .. }
            | Self::Removed { balancer }
            | Self::Added { balancer, .. }
            | Self::Retired { balancer, .. }
            | Self::Reserved { balancer, .. } => Some(balancer),
            _ => None,
        }
    }
}
