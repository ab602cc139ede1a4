//! The front door for Gateway API: a Gateway is one claim for the exact ports of its TCP and UDP listeners.
//!
//! ```text
//! GatewayClass ─► pool ─┐
//! Gateway ─► listeners ─┴─► claim ─► status
//! TCPRoute, UDPRoute ─► attachment ─► backends
//! ```

mod api;
mod attachment;
mod backends;
mod claim;
mod class;
mod door;
mod status;
mod tables;

pub use door::{Gateways, needs};
