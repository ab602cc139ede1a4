use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Numbers, ObjectRef, Owner, Reason, Request, Seq, SourceRanges};

/// A pool's reservation, as it has reached the balancer, with what the balancer made of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    /// The pool's record that made it.
    pub id: Seq,
    pub request: Arc<Request>,
    pub numbers: Numbers,
    /// Whom the claim's owner admits, once that has differed from a request. They come straight from the owner, so
    /// that no mistake and no limit that holds a request back can hold them back.
    pub ranges: Option<SourceRanges>,
    /// The same for what the claim points at, which its backends follow at once.
    pub target: Option<ObjectRef>,
    pub decision: Decision,
    /// The record of that decision.
    pub decided: Seq,
}

impl Reservation {
    /// What a hand-written claim points at now.
    pub(crate) fn target(&self) -> Option<&ObjectRef> {
        self.target.as_ref().or(self.request.owner.target.as_ref())
    }

    pub(super) fn owner(&self) -> Owner {
        Owner { target: self.target().cloned(), ..self.request.owner.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decision {
    Undecided,
    Granted,
    /// `movable`: it would keep none of its numbers anyway, so another balancer would do.
    Waiting {
        reason: Reason,
        movable: bool,
    },
    /// Final for this reservation, so the pool can safely try elsewhere.
    Refused(Reason),
}
