//! What an object's conditions say is wrong. No rule reads it: it is recorded so that the past can be asked.

use serde::{Deserialize, Serialize};

use super::{Millis, Name, ObjectRef};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownProblem {
    /// Whose claim it is about. Without one, it is about the balancer, else the pool, else Berth itself.
    pub object: Option<ObjectRef>,
    /// The Service or pod that a hand-written claim points at, or a route's Gateway.
    pub target: Option<ObjectRef>,
    pub balancer: Option<Name>,
    pub pool: Option<Name>,
    /// Tells it from its subject's other problems. It is the condition's type, if that is enough.
    pub aspect: String,
    /// As in the condition, such as `UnknownPool`.
    pub reason: String,
    pub message: String,
    pub severity: Severity,
    pub since: Option<Millis>,
    /// It comes and goes too often for each time to be recorded.
    pub is_intermittent: bool,
}

/// The worst sorts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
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

/// What stays the same while a problem's cause changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProblemKey {
    subject: String,
    aspect: String,
}

impl KnownProblem {
    /// Such as `service/shop/web` or `pool/games`.
    pub fn subject(&self) -> String {
        match (&self.object, &self.balancer, &self.pool) {
            (Some(object), ..) => object.to_string(),
            (None, Some(balancer), _) => format!("balancer/{balancer}"),
            (None, None, Some(pool)) => format!("pool/{pool}"),
            (None, None, None) => "Berth".into(),
        }
    }

    pub fn key(&self) -> ProblemKey {
        ProblemKey { subject: self.subject(), aspect: self.aspect.clone() }
    }
}
