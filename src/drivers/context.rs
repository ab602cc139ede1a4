//! All that a driver may know of the rest of Berth, and ask of it.

use std::sync::Arc;

use berth_actors::model::balancer::Grant;
use berth_actors::model::{Attributes, Balancer, Name, ObjectRef, Repair};
use futures::future::BoxFuture;
use parking_lot::MappedRwLockReadGuard;
use serde_json::value::RawValue;

use crate::cluster::{Cluster, SecretData};

/// The cached objects. The watches wait while this is held, so hold it briefly, and only once at a time.
pub type Objects<'a> = MappedRwLockReadGuard<'a, Cluster>;

/// What a driver needs besides its call. Errors are sentences for an object's status.
pub trait DriverContext: Send + Sync + 'static {
    /// Berth marks what it creates with this.
    fn cluster_id(&self) -> &str;

    /// Waits while another Berth may have the Lease. Await it just before each request, after any queue.
    fn wait_for_lease(&self) -> BoxFuture<'_, ()>;

    /// A Secret of Berth's namespace, as it is now. Ask on every call, since it may rotate.
    fn secret(&self, name: &str) -> Result<Arc<SecretData>, String>;

    /// A listener's settings, with any TLS key that they refer to filled in.
    fn listener_settings(&self, grant: &Grant) -> Result<Attributes, String>;

    fn objects(&self) -> Objects<'_>;

    /// A Pod or a Service with all its fields, of which the cache keeps only a few.
    fn whole<'a>(&'a self, object: &'a ObjectRef, uid: Option<&'a str>)
    -> BoxFuture<'a, Result<Arc<RawValue>, String>>;

    /// A balancer as the log has it now. A call carries the state in which it was planned.
    fn balancer(&self, name: &str) -> Option<Arc<Balancer>>;

    /// Every balancer in the log, by name.
    fn balancers(&self) -> Vec<Arc<Balancer>>;

    /// Whether the log already had the balancer, and not its handle, when this Berth began to lead.
    fn was_being_created_at_start(&self, balancer: &Balancer) -> bool;

    /// Whether this log has seen the cluster go back, which revives what Berth had removed there.
    fn has_cluster_gone_back(&self) -> bool;

    /// Asks for a listing of the balancer, since the driver knows something that the log does not.
    fn list_again(&self, balancer: &Name);

    /// Says that a claim still lacks a listener which only the cloud's own controller can make.
    fn ask_for_repair(&self, claim: &ObjectRef);

    /// Records a write that no call asked for. It is on disk on return.
    fn record_repair(&self, balancer: &Balancer, repair: Repair) -> BoxFuture<'_, ()>;

    /// Writes a warning Event on a pool or a `Balancer`.
    fn warn<'a>(&'a self, object: &'a ObjectRef, reason: &'a str, message: &'a str) -> BoxFuture<'a, ()>;
}
