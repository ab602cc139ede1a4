//! What a running controller knows to be wrong, beyond what its log says.
//!
//! A Service with an unknown pool, for one, never becomes a claim, and so is in no record.

use berth_actors::model::{Millis, Name, ObjectRef};
use serde::{Deserialize, Serialize};

pub trait Diagnosis: Send + Sync {
    /// Everything that is wrong now. It is asked on a thread of its own, for each question about the present.
    fn live_problems(&self) -> Vec<LiveProblem>;

    /// `None` if this Berth runs without peers.
    fn peers(&self) -> Option<Peers>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peers {
    pub is_standby: bool,
    /// Whether this standby, or one of this leader's, had every record a moment ago.
    pub is_in_step: bool,
    pub summary: String,
}

/// Something that is wrong now. One whose message the log gives too, for the same object, is shown once.
#[derive(Clone, Debug, Default)]
pub struct LiveProblem {
    /// Whose claim it is about. Without one, it is about the balancer, else the pool, else Berth itself.
    pub object: Option<ObjectRef>,
    /// The Service or pod that a hand-written claim points at.
    pub target: Option<ObjectRef>,
    pub balancer: Option<Name>,
    pub pool: Option<Name>,
    /// As in the condition, such as `UnknownPool`.
    pub reason: String,
    pub message: String,
    pub severity: Severity,
    pub since: Option<Millis>,
}

/// The worst sorts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    /// It stays until someone acts.
    #[default]
    Failing,
    /// It ends when there is room.
    Waiting,
    /// Traffic flows, but not all is as it was asked for.
    Warning,
}
