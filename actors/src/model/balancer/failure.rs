use serde::{Deserialize, Serialize};

use crate::model::Millis;

/// The last recorded answer to an operation that is not done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    /// For people only.
    pub message: String,
    pub attempts: u32,
    pub since: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    /// The driver is still at it, so nothing is wrong yet.
    Running,
    /// The driver said no, or Berth could not make the call.
    Other,
    /// A webhook gave no usable answer.
    NoAnswer,
    /// A webhook's reply has a `status` that is none of the protocol's three.
    UnknownStatus,
    /// The cloud has no such balancer where the pool's settings point.
    BalancerMissing,
    /// The balancer is there, and passes no traffic.
    OutOfService,
}

/// A driver's word that it cannot enforce some of a port's safeguards. It is no failure of the driver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// By name.
    pub settings: Vec<String>,
    /// For people only.
    pub why: String,
    /// Whether the listener goes meanwhile, so that a cloud's own controller has to make it again.
    pub closes_listener: bool,
}

impl Refusal {
    pub fn new(settings: Vec<String>, why: String) -> Self {
        Self { settings, why, closes_listener: false }
    }
}

impl Failure {
    pub fn is_running(&self) -> bool {
        self.kind == FailureKind::Running
    }
}
