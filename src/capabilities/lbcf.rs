//! What LBCF's driver needs from the objects that it acts for.

use std::time::Duration;

use berth_actors::Call;
use berth_actors::model::balancer::BackendKey;
use berth_actors::model::{Balancer, ObjectRef};
use futures::future::BoxFuture;

use crate::hooks::request::Request;
use crate::hooks::{HookError, Reply};

/// The objects of one of LBCF's API groups. Errors are sentences for an object's status.
pub trait LbcfObjects: Send + Sync {
    /// The kind of its `LoadBalancerDriver` objects.
    fn driver_kind(&self) -> &'static str;

    fn retry_delays(&self) -> RetryDelays;

    /// The UID of the object that a balancer was made for.
    fn uid_of<'a>(&self, balancer: &'a Balancer) -> &'a str;

    /// Sends a request to where a `LoadBalancerDriver` points now, if that object is acceptable.
    fn send<'a>(&'a self, driver: &'a ObjectRef, request: &'a Request) -> BoxFuture<'a, Result<Reply, HookError>>;

    /// Keeps the message of a success for the object's status, since the log does not hold it.
    fn note_message(&self, call: &Call, message: String);

    /// Gives up a backend if a user has deleted its record by force, and says whether it did.
    fn abandon_if_forced<'a>(&'a self, call: &'a Call, backend: &'a BackendKey) -> BoxFuture<'a, Result<bool, String>>;
}

/// The waits after a failed call.
pub struct RetryDelays {
    pub first: Duration,
    pub longest: Duration,
}
