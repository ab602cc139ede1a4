//! The webhook protocol, as its caller. It is LBCF's, with two optional hooks of Berth's own.

pub(crate) mod backends;
mod client;
mod failure;
mod pool;
mod reach;
mod reply;
pub mod server;

pub use client::{Client, Credentials, HookError};
pub(crate) use failure::Failure;
pub use failure::UNKNOWN_STATUS;
pub use pool::{PoolDriver, check};
pub use reach::{Allowed, Reach};
pub use reply::Reply;
