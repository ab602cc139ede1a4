//! Connects the drivers to the cache, the log and the fence.
//!
//! The engine calls the drivers, so they cannot hold it. What they need of it goes through a channel.

mod connect;
mod context;
mod lbcf;
mod requests;

pub use connect::connect_drivers;
pub use requests::Requests;
