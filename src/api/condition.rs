use berth_actors::model::balancer::{Failure, Op};
use berth_actors::model::{Reason, Socket};
use berth_actors::runtime::now;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{format_time, without_strangers};

/// Keeps users' and drivers' text from filling a status or an Event.
const MAX_MESSAGE_BYTES: usize = 1024;

pub const DRIVER_FAILING: &str = "DriverFailing";

/// One aspect of an object's state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect, such as Ready.
    #[serde(rename = "type")]
    pub kind: String,
    /// True or False.
    pub status: String,
    /// The cause, as one word.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The cause, for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When the status last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<String>,
    /// The generation of the spec that this is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl Condition {
    pub fn new(kind: &str, holds: bool, reason: &str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let status = if holds { "True" } else { "False" }.to_owned();
        Self { kind: kind.to_owned(), status, reason: reason.to_owned(), message, ..Self::default() }
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }

    pub fn find<'a>(conditions: &'a [Self], kind: &str) -> Option<&'a Self> {
        conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Dates each condition, keeping the time of those whose status has not changed.
    pub fn follow(mut new: Vec<Self>, old: &[Self], generation: Option<i64>) -> Vec<Self> {
        for condition in &mut new {
            let unchanged = Self::find(old, &condition.kind).filter(|old| old.status == condition.status);
            let fresh = || Some(format_time(now() / 1000 * 1000));
            condition.last_transition_time = unchanged.map_or_else(fresh, |old| old.last_transition_time.clone());
            condition.observed_generation = generation;
        }
        new
    }

    /// Whether `old` does not already say this.
    pub fn is_news(&self, old: &[Self]) -> bool {
        Self::find(old, &self.kind)
            .is_none_or(|old| (&old.status, &old.reason, &old.message) != (&self.status, &self.reason, &self.message))
    }
}

/// What is wrong with an object: a word for programs and a sentence for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: &'static str,
    pub message: String,
    /// The public number that is in the way, if the problem is that someone else has or had it.
    pub socket: Option<Socket>,
}

impl Problem {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), socket: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new("InvalidSpec", message)
    }

    pub fn failed(balancer: &str, op: &Op, failure: &Failure) -> Self {
        Self::new(DRIVER_FAILING, format!("{balancer}: {op} failed: {}", failure.message))
    }

    /// As the readers of `namespace` may see it.
    pub fn told_in(self, namespace: &str) -> Self {
        Self { message: without_strangers(&self.message, namespace), ..self }
    }

    pub fn condition(&self, kind: &str) -> Condition {
        Condition::new(kind, false, self.reason, self.message.clone())
    }
}

impl From<&Reason> for Problem {
    fn from(reason: &Reason) -> Self {
        Self { socket: reason.socket(), ..Self::new(reason.code(), reason.to_string()) }
    }
}
