use std::net::IpAddr;
use std::sync::Arc;

use berth_actors::model::balancer::Grant;
use berth_actors::model::{Attributes, Target};
use futures::future::BoxFuture;

use crate::cluster::SecretData;

/// What a driver needs and the log must not hold. Errors are sentences for the object's status.
pub trait Context: Send + Sync + 'static {
    /// The cluster's id, which Berth marks what it creates with.
    fn cluster(&self) -> &str;

    /// A Secret of Berth's namespace, as it is now. Ask on every call, since it may rotate.
    fn secret(&self, name: &str) -> Result<Arc<SecretData>, String>;

    /// A listener's settings, with any TLS key that they refer to filled in.
    fn settings(&self, grant: &Grant) -> Result<Attributes, String>;

    /// Waits while another Berth may have the Lease. Await it just before each request, after any queue.
    fn wait_for_lease(&self) -> BoxFuture<'_, ()> {
        Box::pin(std::future::ready(()))
    }

    /// The IP of the other family, of a pod or node that has one of each.
    #[doc(hidden)]
    fn other_ip(&self, _target: &Target) -> Option<IpAddr> {
        None
    }

    /// Writes a warning Event on a pool.
    #[doc(hidden)]
    fn warn_pool<'a>(&'a self, _pool: &'a str, _reason: &'a str, _message: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(std::future::ready(()))
    }
}
