//! What a pool makes of its balancers' recorded state: it ends reservations, places claims, and retires
//! balancers. It reads only the log up to its own first record, so its decisions can be made again from there.

mod carry_out;
mod common_numbers;
mod common_ports;
mod context;
mod forecast;
mod joint;
mod lists;
mod memory;
mod moves;
mod placing;
mod preview;
mod rehearsal;
mod steps;

pub(crate) use context::Context;
pub(crate) use joint::held_back;
pub(crate) use memory::Memory;
pub use preview::{ForeseenMove, preview_drain};
pub use rehearsal::{Place, Rehearsal};
pub(crate) use steps::review;
