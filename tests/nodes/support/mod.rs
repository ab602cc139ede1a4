//! What the tests on real nodes share.

#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../../e2e/support/manifests.rs"]
pub mod manifests;
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../../e2e/support/objects.rs"]
mod objects;
mod rig;
pub mod samples;

pub use anyhow::{Result, ensure};
pub use berth_sandbox::nodes::Protocol;
pub use berth_sandbox::wait_for;
pub use objects::Endpoint;
pub use rig::{on_nodes, socket_address};
pub use serde_json::json;
