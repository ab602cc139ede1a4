//! Reads what version 0.1.0 stored. It is converted on reading and never rewritten, since the log's hash
//! chain covers its bytes.
//!
//! The types here are frozen copies of those whose bytes have changed. Format 1 kept some facts as keys in
//! a driver's map, as port 0 or as words in a message, and this folder alone knows how.

mod backends;
mod events;
mod facts;
mod ports;
mod specs;
mod state;

pub(super) use events::{balancer_event, is_tenants_tag, pool_event, system_event, was_input};
pub use facts::{LiftedPort, lift_every_port, lift_port};
pub(super) use state::world;
