//! The thin layer that changes the kernel, through `nft`, `ip`, `bridge` and `conntrack`.

pub mod conntrack;
mod program;
pub mod table;
pub mod tunnel;

use anyhow::Result;

use super::args::Network;
use super::flows::Flows;

/// Leaves the node as it was before an agent ran there.
pub async fn remove(network: &Network) -> Result<()> {
    table::remove().await?;
    tunnel::remove(network).await?;
    conntrack::end(|flow| {
        let all = Flows { protocol: flow.protocol, door: flow.door, backend: flow.backend, client: None };
        (flow.mark & network.marks.mask() != 0).then_some(all)
    })
    .await
}
