//! The webhook protocol: its client and its server. It is LBCF's, with two optional hooks of Berth's own.

mod client;
mod reach;
mod reply;
pub mod request;
pub mod server;

pub use client::{Client, Credentials, HookError};
pub use reach::{Allowed, Reach};
pub use reply::Reply;
