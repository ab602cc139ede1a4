use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Agreement, MoveCause, PoolBalancer, PoolSpec, PutOff, Reservation};
use crate::model::balancer::{Origin, Retire};
use crate::model::codec::events;
use crate::model::{Name, Numbers, ObjectRef, Reason, Request, Seen, Seq};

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
        /// Its balancers and their claims, some of which were another tool's until now.
        Observed "pool-taken-over" 1 TakenOver {
            spec: Arc<PoolSpec>,
            balancers: BTreeMap<Name, Arc<PoolBalancer>>,
            reservations: BTreeMap<ObjectRef, Vec<Reservation>>,
        }
        /// The numbers that its driver cannot serve.
        Observed "ports-reserved" 1 PortsReserved { ports: Option<BTreeSet<u16>> }
        /// `numbers` are those of the pool's choice that outlast the edit.
        Observed "claim-asked" 2 Asked { request: Arc<Request>, numbers: Numbers, seen: Seen }
        Observed "claim-withdrawn" 1 Withdrawn { claim: ObjectRef, seen: Seen }
        Observed "move-finished" 1 MoveFinished { claim: ObjectRef, from: Name }
        /// The input of a review, whose decisions follow. It holds all that they rest on besides the log.
        Observed "pool-reviewed" 1 Reviewed { is_patient: bool, obtainable: BTreeSet<String> }

        /// As the coordinator of a claim on several pools, it has compared what they all can give.
        /// `passed_over` has the first few obstacles to other numbers, each with its pool.
        Decided "pools-compared" 1 PoolsCompared {
            claim: ObjectRef,
            agreement: Agreement,
            passed_over: Vec<(Name, Reason)>,
        }
        /// It follows the claim's coordinator, or notes the numbers that a moving claim would keep.
        Decided "numbers-chosen" 1 NumbersChosen { claim: ObjectRef, numbers: Numbers }
        /// `since` is the record that made it necessary.
        Decided "move-needed" 1 MoveNeeded { claim: ObjectRef, from: Name, cause: MoveCause, since: Seq }
        /// `obstacle` is a port that kept the claim off a balancer that had room. With an `address`, only the
        /// balancer there would do.
        Decided "capacity-seen" 2 CapacitySeen {
            claim: ObjectRef,
            offers: Vec<Offer>,
            obstacle: Option<Reason>,
            moving: bool,
            address: Option<String>,
        }
        Decided "claim-put-off" 1 PutOff { claim: ObjectRef, cause: PutOff }
        Decided "reservation-ended" 2 Answered { claim: ObjectRef, balancer: Name, refusal: Option<Reason> }
        /// The pool itself ends a reservation, whatever its balancer made of it.
        Decided "reservation-given-back" 1 GivenBack { claim: ObjectRef, balancer: Name, reason: Reason }
        /// Nothing makes it leave `stays_on` any more, and no client knows of its place on `balancer`.
        Decided "move-cancelled" 1 MoveCancelled { claim: ObjectRef, balancer: Name, stays_on: Name }
        /// `unwanted`: an operator asked for it to leave the pool.
        Decided "balancer-emptied" 2 Emptied { balancer: Name, unwanted: bool }
        Decided "balancer-removed" 2 Removed { balancer: Name }
        Decided "balancer-added" 1 Added { balancer: Name, origin: Origin }
        Decided "balancer-retired" 1 Retired { balancer: Name, retire: Retire }
        /// Its deletion leaves the balancer running, for a later pool of this name to take back.
        Decided "balancer-retained" 1 Retained { balancer: Name, id: String }
        Decided "claim-reserved" 1 Reserved { claim: ObjectRef, balancer: Name }
        /// It stays where it is, with its latest request.
        Decided "claim-admitted" 1 Admitted { claim: ObjectRef }
        /// The place that it is leaving gets the settings of its latest request.
        Decided "old-place-amended" 1 OldPlaceAmended { claim: ObjectRef, balancer: Name }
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
            | Self::MoveNeeded { claim, .. }
            | Self::PutOff { claim, .. }
            | Self::GivenBack { claim, .. }
            | Self::MoveCancelled { claim, .. }
            | Self::Answered { claim, .. }
            | Self::MoveFinished { claim, .. }
            | Self::Reserved { claim, .. }
            | Self::Admitted { claim }
            | Self::OldPlaceAmended { claim, .. }
            | Self::Waiting { claim, .. } => Some(claim),
            _ => None,
        }
    }

    pub fn balancer(&self) -> Option<&Name> {
        match self {
            Self::Answered { balancer, .. }
            | Self::GivenBack { balancer, .. }
            | Self::MoveCancelled { balancer, .. }
            | Self::MoveNeeded { from: balancer, .. }
            | Self::MoveFinished { from: balancer, .. }
            | Self::OldPlaceAmended { balancer, .. }
            | Self::Emptied { balancer, .. }
            | Self::Removed { balancer }
            | Self::Added { balancer, .. }
            | Self::Retired { balancer, .. }
            | Self::Retained { balancer, .. }
            | Self::Reserved { balancer, .. } => Some(balancer),
            _ => None,
        }
    }
}
