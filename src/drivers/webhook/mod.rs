//! The driver that calls a webhook server.

pub mod backends;
mod pool;
mod redaction;

pub use pool::PoolDriver;
