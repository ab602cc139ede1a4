//! What the tests on real nodes share.

#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../../e2e/support/gateway.rs"]
pub mod gateway;
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../../e2e/support/manifests.rs"]
pub mod manifests;
pub mod manual;
pub mod metallb;
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../../e2e/support/objects.rs"]
mod objects;
pub mod postgres;
mod release;
mod rig;
pub mod samples;

pub use anyhow::{Context, Result, ensure};
pub use berth_sandbox::nodes::Protocol;
pub use berth_sandbox::{NAMESPACE, wait_for};
pub use manifests::With;
pub use objects::{Endpoint, GAME_SERVERS, condition};
pub use release::Release;
pub use rig::{AGENT_NAMESPACE, BERTH, CHART, Rig, on_nodes, on_nodes_alone, protocol, socket_address};
pub use serde_json::{Value, json};
