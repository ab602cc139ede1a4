//! What LBCF's driver needs besides the context of every driver.

use std::sync::Arc;

use berth_actors::model::balancer::BackendKey;
use berth_actors::model::{Balancer, Name, ObjectRef};
use futures::future::BoxFuture;

use crate::capabilities::lbcf::{CallReport, Clients, Endpoint, RetryDelays, Success};

/// One of LBCF's API groups, as its driver knows it.
#[derive(Clone)]
pub struct LbcfGroup {
    /// The kind of its `LoadBalancerDriver` objects.
    pub driver_kind: &'static str,
    pub retry_delays: RetryDelays,
    pub clients: Arc<Clients>,
    pub context: Arc<dyn LbcfContext>,
}

/// Look-ups in the objects of one API group, and reports about them. Errors are sentences for an object's status.
///
/// A report's future ends once the report was passed on, so it arrives before the call's outcome does.
pub trait LbcfContext: Send + Sync {
    /// Where a `LoadBalancerDriver` points now, if that object is acceptable. Look on every call.
    fn endpoint(&self, driver: &ObjectRef) -> Result<Endpoint, String>;

    /// Whether a user has deleted the backend's record by force, which says to leave the backend alone.
    fn is_forced<'a>(&'a self, balancer: &'a Balancer, backend: &'a BackendKey) -> BoxFuture<'a, Result<bool, String>>;

    /// Says that a backend's record was forced, so that the log gives the backend up.
    fn report_forced(&self, balancer: &Name, backend: &BackendKey) -> BoxFuture<'_, ()>;

    fn report_success(&self, success: Success) -> BoxFuture<'_, ()>;

    fn count_call(&self, report: &CallReport);
}
