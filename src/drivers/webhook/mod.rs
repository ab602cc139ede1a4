//! The webhook protocol, as its caller. It is LBCF's, with two optional hooks of Berth's own.

mod backends;
mod client;
mod pool;
mod reply;

pub use client::{Client, Credentials, HookError};
pub use pool::{PoolDriver, check};
pub use reply::Reply;
