//! Webhook servers: load balancer drivers that speak LBCF's protocol, with Berth's additions.
//!
//! Implement [`Driver`], and a [`Server`] gives it the routes, the token check and the wire format.

pub use crate::drivers::webhook::server::{
    Answer, Driver, ListedListener, Listing, Map, Outcome, Ownership, PodBackend, Request, ReservedPorts, Server,
    ServerArgs, ServiceBackend, Tenant, Unfinished,
};
pub use crate::support::termination;

/// `berth driver nginx`.
pub mod nginx {
    pub use crate::drivers::nginx::{Args, run};
}

/// `berth driver tencent`.
pub mod tencent {
    pub use crate::drivers::tencent::server::{Args, run, serve};
}
