//! Berth puts many Kubernetes Services and pods behind few load balancers.
//!
//! This crate connects the model in `berth-actors` to the world:
//!
//! ```text
//! cluster (watches) ─► doors ─► actors ─► log ─┬─► drivers ─► a load balancer
//!                                              └─► reconcile ─► statuses in the cluster
//! ```
//!
//! Doors and drivers never import each other: they meet in `capabilities`.
//! A module imports only those that `docs/architecture.md` lists below it, and a test holds it to that.

pub mod api;
mod capabilities;
pub mod cli;
mod cluster;
mod controller;
mod doors;
pub mod drivers;
mod edge;
pub mod history;
pub mod hooks;
mod plan;
mod reconcile;
mod support;

pub use capabilities::Capabilities;
pub use controller::{Args as RunArgs, Ending, run_until};
pub use support::{
    Paces,
    host::{Host, Listener, PanicHook, SendError, Stream, Work, simulate_host},
};
