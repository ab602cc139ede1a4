//! The driver that calls a webhook server.

pub mod backends;
mod pool;

pub use pool::PoolDriver;
