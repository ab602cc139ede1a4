//! The driver that calls a webhook server.

pub(crate) mod backends;
mod pool;

pub use pool::{PoolDriver, check};
