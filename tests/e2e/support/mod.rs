//! What the tests share: a cluster with Berth in it, a driver that they can watch, and manifests.

mod cluster;
mod driver;
pub mod manifests;
mod relay;

pub use anyhow::{Context, Result, ensure};
pub use berth_sandbox::{NAMESPACE, Signal, probe, wait_for};
pub use cluster::{BERTH, Cluster, Endpoint, Setup, berth, condition};
pub use driver::{Reaction, TestDriver};
pub use relay::Relay;
pub use serde_json::{Value, json};
