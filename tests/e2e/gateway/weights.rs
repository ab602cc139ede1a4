//! A light backend never gets the traffic that was meant for a heavy one.

use super::*;
use crate::service_driver::{leads_to, static_pool};

fn split(backends: &[(&str, u32)]) -> Value {
    let backends = backends.iter().map(|(name, weight)| json!({"name": name, "port": 8000, "weight": weight}));
    route("TCPRoute", "split", json!([{"name": "door"}]), backends.collect())
}

#[apply(on_the_rig)]
async fn without_weights_only_the_heaviest_backend_gets_traffic() -> Result<()> {
    let cluster = start(Setup { without_kubelet: true, ..Setup::default() }, &usual_crds()?, json!({})).await?;
    for (name, ip) in [("stable", "10.0.0.1"), ("canary", "10.0.0.2")] {
        cluster.apply([plain_service(name, &["8000"])]).await?;
        cluster.run(pod(name, name, &["8000"]), ip).await?;
    }
    cluster.apply([static_pool("shared", json!({})), class("berth", "shared")]).await?;
    cluster.settled().await?;
    cluster.apply([gateway("door", [listener("7000")]), split(&[("canary", 1), ("stable", 99)])]).await?;
    leads_to(&cluster, "shared-1", "tcp-7000", &["10.0.0.1:8000"]).await?;
    let told = says(&cluster, TCP_ROUTES, "split", "/parents/0", &["berth.dev/SettingsEnforced=False"]).await?;
    assert!(told["status"].to_string().contains("only the heaviest backend gets traffic: stable"), "{told}");

    cluster.apply([split(&[("canary", 5), ("stable", 5)])]).await?;
    leads_to(&cluster, "shared-1", "tcp-7000", &["10.0.0.1:8000", "10.0.0.2:8000"]).await?;
    cluster.apply([split(&[("canary", 1), ("missing", 99)])]).await?;
    leads_to(&cluster, "shared-1", "tcp-7000", &[]).await?;
    says(&cluster, GATEWAYS, "door", "/listeners/0", &["berth.dev/BackendsAvailable=False"]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn with_weights_a_missing_share_at_most_doubles_the_others() -> Result<()> {
    let cluster = start(Setup::default(), &usual_crds()?, json!({})).await?;
    let (stable, canary) = (app(&cluster, "stable").await?, app(&cluster, "canary").await?);
    cluster.apply([gateway("door", [listener("7000")]), split(&[("canary", 1), ("stable", 99)])]).await?;
    cluster.backends(7000, &[stable, canary.clone()]).await?;
    cluster.delete("pods", "stable").await?;
    cluster.backends(7000, &[]).await?;
    cluster.when(GATEWAYS, "door", |door| door["status"].to_string().contains("most of the weight")).await?;

    cluster.apply([split(&[("canary", 1), ("missing", 1)])]).await?;
    cluster.backends(7000, &[canary]).await?;
    cluster.apply([split(&[("canary", 1), ("missing", 99)])]).await?;
    cluster.backends(7000, &[]).await?;
    cluster.finish().await
}
