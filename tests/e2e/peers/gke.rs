//! GKE's controller of external passthrough balancers, on the mock cloud of Google's own library.

use super::churn::{self, Targets};
use super::cloud::Cloud;
use crate::support::manifests::*;
use crate::support::*;

async fn start(args: &[&str]) -> Result<Cloud> {
    let mut cloud = Cloud::without_provider().await?;
    cloud.anchors = &[7000, 7001, 7002, 7003, 7004, 8099];
    cloud.start_keeper("gke", args).await?;
    cloud.apply_pool(json!({"provider": "gke"}), json!({})).await?;
    Ok(cloud)
}

#[tokio::test]
#[ignore = "run `cargo test-peers`"]
async fn a_seeded_run_ends_with_the_wanted_ports_and_replaces_no_forwarding_rule() -> Result<()> {
    let cloud = start(&["--mixed-protocols"]).await?;
    let outcome = churn::run(&cloud, Targets::Unseen).await;
    cloud.finish(outcome).await
}

#[tokio::test]
#[ignore = "run `cargo test-peers`"]
async fn without_mixed_protocols_a_udp_claim_is_not_ready_and_cuts_nobody() -> Result<()> {
    let cloud = start(&[]).await?;
    let outcome = async {
        let mut wanted = cloud.serves("web", &["7010"]).await?;
        cloud.cluster.apply([service("game", "edge", &["7011/UDP"])]).await?;
        cloud.cluster.shows("portclaims", "service-game", "DriverFailing", "protocols").await?;
        wanted.extend(cloud.serves("late", &["7012"]).await?);
        let cut = cloud.take_cut().await?;
        Ok(ensure!(cut.is_disjoint(&wanted), "{cut:?} were cut"))
    };
    let outcome = outcome.await;
    cloud.finish(outcome).await
}
