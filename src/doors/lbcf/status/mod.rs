//! What is written back to LBCF's objects, and when.

mod balancer;
mod bind;
mod commits;
mod conditions;
mod driver;
mod events;
mod finalizer;
mod group;
mod jobs;
mod judge;
mod problems;
mod record;
mod record_copy;

pub use commits::{on_commit, on_start};
pub use jobs::{add, write};
pub use judge::Judge;
pub use problems::live_problems;
pub use record::abandon;
