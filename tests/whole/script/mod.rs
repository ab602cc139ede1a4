//! What users do and what goes wrong. A seed alone gives all of it, since nothing here looks at the cluster.

mod faults;
mod gateways;
mod generator;
mod lbcf;
mod moves;
pub mod objects;
mod users;

pub use faults::{DriverFault, LeaderFault, MachineFault, Refusal, Role};
pub use generator::{Ending, Generator, Step};
pub use moves::Action;
