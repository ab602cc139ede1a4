//! `berth run`: it connects the doors, the actors and the drivers, and keeps them running.

pub mod apis;
mod args;
mod connection;
mod crd_check;
mod diagnosis;
mod doors;
mod driver_context;
pub mod go_flags;
mod health;
mod leading;
mod observer;
mod polling;
mod problems;
mod registry;
mod run;
mod standby;
mod start;
mod takeover;
mod tasks;
mod upkeep;
pub(crate) mod wanted_apis;
mod watchdog;
mod wiring;

pub use apis::Api;
pub use args::Args;
pub use crd_check::check_balancer_crd;
pub use doors::Doors;
pub use driver_context::connect_drivers;
pub use registry::Registry;
pub use run::{Ending, run, run_until};
