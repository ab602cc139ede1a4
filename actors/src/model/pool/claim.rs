//! What a pool knows of one claim.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::balancer::{self, Decision};
use crate::model::{Balancer, Name, Numbers, NumbersByPort, Reason, Request, Seen, Seq};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolClaim {
    /// As its owner last asked.
    pub request: Arc<Request>,
    /// As the pool last chose.
    pub numbers: Numbers,
    /// Only in the [coordinator](crate::model::Placement::coordinator) of a joint claim, once it has decided.
    pub agreement: Option<Agreement>,
    /// The record of its first asking, which breaks ties in age.
    pub arrived: Seq,
    /// The last record about it.
    pub revised: Seq,
    pub reservation: Option<Reservation>,
    /// During a move, the reservation that it keeps until the new one serves.
    pub previous: Option<Reservation>,
    pub waiting: Option<Reason>,
    /// The record behind its last need to move, so that each need is recorded once.
    pub must_move_since: Option<Seq>,
    pub put_off: Option<PutOff>,
}

/// Why a claim has to leave its balancer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MoveCause {
    /// With who ordered it.
    Drain(Seen),
    /// The claim names this address, and the balancer has another.
    Address(String),
    /// The claim was edited, and the balancer cannot grant that.
    Edit(Reason),
}

/// Why a pool has not acted on a claim yet, although nothing is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PutOff {
    /// Listeners that are on their way out will leave room, so no balancer is bought yet.
    AwaitsRoom,
    /// The edit would make this balancer's object too large.
    LacksBytes(Name),
}

/// A claim's place on a balancer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    pub balancer: Name,
    /// The record that made it.
    pub id: Seq,
    /// The last request that passed the pool's limits, and the numbers that went with it.
    pub request: Arc<Request>,
    pub numbers: Numbers,
    pub granted: bool,
}

/// What the coordinator has decided for a claim on several pools. They all follow it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Agreement {
    /// `may_buy`: no numbers were free without a new balancer, so a pool that has no room may create one.
    Reached { numbers: NumbersByPort, may_buy: bool },
    /// The pools give back whatever no client knows of.
    NoneInCommon,
    /// This pool cannot take the claim at all. The pools give back as they do without common numbers.
    Blocked { pool: Name },
}

impl Agreement {
    /// Why the claim waits in `pool`, if that could take it.
    pub(in crate::model) fn reason_in(&self, pool: &Name) -> Reason {
        match self {
            Self::NoneInCommon => Reason::NoCommonPort,
            Self::Blocked { pool: other } if other != pool => Reason::OtherPool { pool: other.clone() },
            Self::Blocked { .. } | Self::Reached { .. } => Reason::Comparing,
        }
    }
}

impl PoolClaim {
    /// The newest first.
    pub fn reservations(&self) -> impl Iterator<Item = &Reservation> {
        self.reservation.iter().chain(&self.previous)
    }

    /// Its reservation, if that is for its latest request and numbers.
    pub fn current_reservation(&self) -> Option<&Reservation> {
        self.reservation.as_ref().filter(|it| it.request == self.request && it.numbers == self.numbers)
    }

    /// Whether it has a reservation that lacks its latest request or numbers.
    pub fn has_pending_edit(&self) -> bool {
        self.reservation.is_some() && self.current_reservation().is_none()
    }

    /// Whether it is granted as it was asked.
    pub(in crate::model) fn is_settled(&self) -> bool {
        self.waiting.is_none() && self.current_reservation().is_some_and(|reservation| reservation.granted)
    }
}

impl Reservation {
    /// What `balancer` has made of it, once it has arrived there in this form.
    pub fn on<'a>(&self, balancer: &'a Balancer) -> Option<&'a balancer::Reservation> {
        let arrived = balancer.reservations.get(&self.request.owner.claim)?;
        (arrived.id == self.id && arrived.request == self.request && arrived.numbers == self.numbers).then_some(arrived)
    }

    pub(in crate::model) fn is_granted_on(&self, balancer: &Balancer) -> bool {
        self.on(balancer).is_some_and(|arrived| arrived.decision == Decision::Granted)
    }

    /// The command that takes it to its balancer.
    pub(crate) fn to_command(&self) -> balancer::Command {
        balancer::Command::Assign { request: self.request.clone(), numbers: self.numbers.clone(), reservation: self.id }
    }
}
