//! What the tests share: a cluster with Berth in it, a driver that they can watch, and manifests.

pub mod chart;
pub mod churn;
mod cluster;
mod driver;
pub mod gateway;
pub mod manifests;
mod objects;
pub mod pair;
mod plane;
mod relay;
pub mod rig;
mod settled;

pub use anyhow::{Context, Result, ensure};
pub use berth_sandbox::{NAMESPACE, Signal, probe, wait_for};
pub use cluster::{BERTH, Cluster, Setup, berth, copy_volume};
pub use driver::{Reaction, TestDriver, http_client};
pub use objects::{Endpoint, GAME_SERVERS, Objects, condition, is_not_found, items};
pub use relay::Relay;
pub use serde_json::{Value, json};
