//! Other people's programs beside Berth, on real nodes. `cargo test-peers` runs these.

mod external_dns;
mod moving_in;
mod valkey;

use std::path::Path;

use berth_sandbox::nodes::addresses::routed;

use crate::support::manifests::pool;
use crate::support::*;

/// Installs Berth with a pool `edge` of up to two balancers. `more` is merged into its spec.
async fn edge_pool(rig: &Rig, more: Value) -> Result<()> {
    rig.install(&[]).await?;
    let driver = json!({"webhook": null, "service": {"provider": "static", "addresses": [routed(1), routed(2)]}});
    let spec = json!({"driver": driver, "create": {"max": 2}, "reclaimPolicy": "Delete", "portCooldown": "0s"});
    rig.apply([pool("edge", "", spec.with(more))]).await
}

/// Puts a program on the outside client's PATH.
fn give_client(rig: &Rig, program: impl AsRef<Path>) -> Result<()> {
    let link = rig.cluster.home().join("bin").join(program.as_ref().file_name().unwrap());
    if !link.exists() {
        std::os::unix::fs::symlink(program, link)?;
    }
    Ok(())
}
