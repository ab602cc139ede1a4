//! One actor's work, without its I/O: take mail, decide a batch, and act once that is on disk.

mod actor;
mod balancer;
mod cooldowns;
mod gathering;
mod inbox;
mod inventories;
mod outside;
mod pool;
mod schedule;

pub use actor::Core;
pub use outside::Outside;
pub use schedule::Retry;
