//! Why an operation on a cloud is not done.

use std::sync::Arc;

use berth_actors::model::balancer::{Answer, FailureKind, Inventory, Outcome};

use crate::drivers::taking_back::NotTakenBack;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// No variant holds a secret, since all end up in statuses.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The cloud said no, so nothing happened.
    #[error("{action} was refused with {code}: {message}")]
    Refused { action: &'static str, code: String, message: String },
    /// The request may have taken effect, or may yet.
    #[error("{action} got no usable answer: {cause}")]
    Unanswered { action: &'static str, cause: String },
    /// The cloud answered, and the instance is gone.
    #[error("{cloud} has no instance {id} in this region")]
    NoInstance { cloud: &'static str, id: String },
    /// The instance is there, and passes no traffic.
    #[error("{id} is out of service at the cloud: it is {state}")]
    OutOfService { id: String, state: String, inventory: Arc<Inventory> },
    #[error(transparent)]
    NotTakenBack(#[from] NotTakenBack),
    #[error("{0}")]
    Running(String),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub fn unanswered(action: &'static str, cause: impl ToString) -> Self {
        Self::Unanswered { action, cause: cause.to_string() }
    }

    /// Whether it is a refusal whose code starts with `prefix`.
    pub fn is(&self, prefix: &str) -> bool {
        matches!(self, Self::Refused { code, .. } if code.starts_with(prefix))
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::Failed(message)
    }
}

impl From<&str> for Error {
    fn from(message: &str) -> Self {
        Self::Failed(message.into())
    }
}

pub fn outcome(result: Result<Answer>) -> Outcome {
    match result {
        Ok(answer) => Outcome::Done(answer),
        Err(Error::Running(message)) => Outcome::Running { message, retry_after: None },
        Err(error @ Error::NoInstance { .. }) => Outcome::failed_as(FailureKind::BalancerMissing, error),
        Err(error @ Error::OutOfService { .. }) => Outcome::failed_as(FailureKind::OutOfService, error),
        Err(Error::NotTakenBack(cause)) => cause.into(),
        Err(error) => Outcome::failed(error),
    }
}
