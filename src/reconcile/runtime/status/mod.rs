//! Writing results back to the cluster, behind the log and the driver calls.
//!
//! A job compares one object with the recorded state and writes only what differs, so repeating
//! one is harmless and a quiet restart writes nothing.

mod contest;
mod env;
mod gate;
mod jobs;
mod repeats;
mod told_moves;
mod writer;

pub use env::Env;
pub use jobs::{on_commit, run};
pub use writer::{ClusterEvent, PENDING, Writer};

pub use crate::reconcile::queue::{Queue, Task};
