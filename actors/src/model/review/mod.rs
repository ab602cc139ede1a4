//! What a pool makes of its balancers' recorded state: it ends reservations, places claims, and retires
//! balancers. Whatever it acts on becomes an input, so its decisions can be run again without them.

mod common_ports;
mod context;
mod forecast;
mod joint;
mod memory;
mod placing;
mod steps;

pub(crate) use context::Context;
pub(crate) use joint::held_back;
pub(crate) use memory::Memory;
pub(crate) use steps::review;
