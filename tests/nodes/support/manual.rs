//! Running the manual's commands as they are written.

#[path = "../../e2e/support/manual.rs"]
mod page;

use anyhow::Result;
pub use page::blocks;

use super::rig::Rig;

/// Runs shell commands as the outside client, in its home, and stops at the first that fails.
pub async fn follow(rig: &Rig, commands: &str) -> Result<()> {
    rig.cluster.run("bash", &["-euo", "pipefail", "-c", commands], "").await.map(drop)
}
