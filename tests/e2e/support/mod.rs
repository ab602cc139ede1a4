//! What the tests share: a cluster with Berth in it, a driver that they can watch, and manifests.

mod admission;
pub mod chart;
pub mod churn;
mod cluster;
mod driver;
pub mod gateway;
pub mod manifests;
pub mod manual;
mod objects;
mod on_the_rig;
pub mod pair;
mod plane;
mod relay;
pub mod rig;
mod settled;
mod setup;
mod simulated;

pub use anyhow::{Context, Result, ensure};
pub use berth_sandbox::{NAMESPACE, Signal, probe, wait_for};
pub use cluster::{Cluster, berth, copy_volume};
pub use driver::{Reaction, TestDriver, http_client};
pub use macro_rules_attribute::apply;
#[allow(unused_imports, reason = "only `tests/whole` uses it")]
pub use objects::is_not_found;
pub use objects::{Endpoint, GAME_SERVERS, Objects, condition, items};
pub(crate) use on_the_rig::{on_the_rig, only_on_the_rig};
pub use on_the_rig::{run_on_the_rig, simulate};
pub use relay::Relay;
pub use serde_json::{Value, json};
pub use setup::{BERTH, Setup};
