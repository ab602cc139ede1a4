//! Berth's model of pools and balancers, and the actors that run it.
//!
//! ```text
//! doors ─ Desired ─► Router ─ Mail ─► Core (one per pool and balancer) ─► log
//!                      ▲                                                   │ then, and only then
//!                      └────────────── Commit ◄────────────────────────────┴─► Driver
//! ```
//!
//! Everything but [`runtime`] is free of I/O, so the simulation runs the very same code.

#![warn(unreachable_pub)]

mod backoff;
mod commit;
mod core;
mod desired;
mod driver;
mod mail;
pub mod model;
pub mod recovery;
pub mod replay;
mod router;
pub mod runtime;

pub use commit::{Commit, State};
pub use core::{Core, Outside, Retry};
pub use desired::{Desired, DesiredBackends, DesiredBalancer, DesiredClaim, DesiredPool, OldBackends, POOL_KIND};
pub use driver::{Call, Driver, Pacing};
pub use mail::{Mail, Outbox};
pub use router::Router;
