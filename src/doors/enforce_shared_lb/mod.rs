//! `berth run -c config.json`: standing in for enforce-shared-lb.
//!
//! Its `config` file becomes a `pool`, the Services that it placed are taken over by `adopt`, and its
//! HTTP `api` answers from the recorded state. Everything else is the mode `InPlace`.

mod adopt;
mod api;
mod config;
mod migration;
mod pool;

pub use migration::{Args, Migration};
