//! What a served driver implements.

use std::collections::BTreeMap;

use super::wire::{Listing, Map, Outcome, Request, ReservedPorts};

/// The hooks of a served driver.
///
/// Every hook may be repeated, and removing what is already gone succeeds. None changes anything
/// when [`Request::dry_run`] is set, or touches what belongs to another [`Tenant`](super::Tenant).
pub trait Driver: Send + Sync + 'static {
    /// Checks `lb_spec` and `attributes`.
    fn validate_load_balancer(&self, request: &Request) -> impl Answer<()>;

    /// Creates a balancer or a listener, once per `record_id`, and returns its `lbInfo`.
    fn create_load_balancer(&self, request: &Request) -> impl Answer<Map>;

    /// Replaces the attributes of what `lb_info` names.
    fn ensure_load_balancer(&self, request: &Request) -> impl Answer<()>;

    /// Deletes what `lb_info` names.
    fn delete_load_balancer(&self, request: &Request) -> impl Answer<()>;

    /// Checks a backend's `parameters`.
    fn validate_backend(&self, request: &Request) -> impl Answer<()>;

    /// Returns the address by which the other backend hooks know a pod or a node port.
    fn generate_backend_addr(&self, request: &Request) -> impl Answer<String>;

    /// Registers `backend_addr` with a listener, or replaces its parameters.
    fn ensure_backend(&self, request: &Request) -> impl Answer<()>;

    /// Removes `backend_addr` from a listener.
    fn deregister_backend(&self, request: &Request) -> impl Answer<()>;

    /// Lists what the balancer in `lb_info` holds.
    fn list_load_balancer(&self, request: &Request) -> impl Answer<Listing>;

    /// The attributes that the driver enforces, by listener protocol.
    fn settings(&self) -> BTreeMap<&'static str, &'static [&'static str]>;

    /// The ports that pools must not grant, for a driver that shares its addresses with other programs.
    fn reserved_ports(&self) -> Option<ReservedPorts> {
        None
    }

    /// Whether its balancers outlive it, as a cloud's do. Berth then does not poll their listings.
    fn is_durable(&self) -> bool {
        false
    }

    /// Whether every backend's address is its `IP:PORT`. Berth then need not ask for one.
    fn has_plain_addresses(&self) -> bool {
        false
    }

    /// Whether the driver can do its work now.
    fn is_healthy(&self) -> bool;

    /// The driver's metrics as OpenMetrics text.
    fn metrics(&self) -> String;
}

/// The future of a hook; an `async fn` that returns an [`Outcome`] is one.
pub trait Answer<T>: Future<Output = Outcome<T>> + Send {}

impl<T, F: Future<Output = Outcome<T>> + Send> Answer<T> for F {}
