//! The thin layer that changes the kernel, through `nft`, `ip`, `bridge`, `ethtool` and `conntrack`.

pub mod conntrack;
mod netlink;
pub mod pods;
mod program;
pub mod table;
pub mod tunnel;

use anyhow::Result;

use super::args::Network;

/// Leaves the node as it was before an agent ran there.
pub async fn remove(network: &Network) -> Result<()> {
    table::remove().await?;
    pods::remove(network).await?;
    tunnel::remove(network).await?;
    conntrack::end(|flow| flow.mark & network.marks.mask() != 0).await
}
