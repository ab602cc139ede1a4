//! The webhook protocol, as its server.
//!
//! A server implements [`Driver`]. This module gives it the routes, the token check and the wire
//! format.

mod backend;
mod driver;
mod json;
mod routes;
mod wire;

pub use backend::{PodBackend, ServiceBackend};
pub use driver::{Answer, Driver};
pub(crate) use json::decode_secret;
pub use routes::{Server, ServerArgs};
pub use wire::{ListedListener, Listing, Map, Outcome, Ownership, Request, ReservedPorts, Tenant, Unfinished};
