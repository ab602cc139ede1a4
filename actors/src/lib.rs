//! Berth's model of pools and balancers, and the actors that run it.
//!
//! ```text
//! sources ─ Wish ─► Router ─ Mail ─► Core (one per pool and balancer) ─► log
//!                     ▲                                                   │ then, and only then
//!                     └────────────── Commit ◄────────────────────────────┴─► Driver
//! ```
//!
//! Everything but [`runtime`] is free of I/O, so the simulation runs the very same code.

#![warn(unreachable_pub)]

mod backoff;
mod cooldowns;
mod core;
mod driver;
pub mod model;
pub mod recovery;
pub mod replay;
mod router;
pub mod runtime;
mod schedule;
mod unfinished;
mod wish;

pub use core::{Commit, Core, Mail, Outside, State};
pub use driver::{Call, Driver, Pacing};
pub use router::{Outbox, Router};
pub use schedule::Retry;
pub use wish::{Backends, BalancerWish, ClaimWish, POOL_KIND, PoolWish, Wish};
