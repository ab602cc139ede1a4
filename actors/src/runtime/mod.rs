//! The actix actors that give the model a clock, a disk and drivers.
//!
//! They all live on one thread, since a handler only computes: the log has its own thread, and
//! driver calls are tasks outside any mailbox.

mod busy;
mod clock;
mod engine;
mod journal;
mod router;
mod shared;
mod view;
mod worker;

pub use clock::{now, simulate_date};
pub use engine::Engine;
pub use journal::{Journal, prune};
pub use shared::Observer;
pub use view::View;
