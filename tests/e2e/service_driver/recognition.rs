//! A pool that names no provider.

use super::providers::give_address;
use super::*;

async fn add_node(cluster: &Cluster, provider_id: &str) -> Result<()> {
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "cloudy"}, "spec": {"providerID": provider_id}});
    cluster.apply([node]).await?;
    cluster.settled().await
}

async fn has_provider(cluster: &Cluster, pool: &str, provider: &str) -> Result<()> {
    cluster.when("balancerpools", pool, |pool| pool["status"]["provider"] == provider).await.map(drop)
}

#[apply(on_the_rig)]
async fn a_new_pool_recognises_its_provider_and_keeps_it() -> Result<()> {
    let mut cluster = start().await?;
    cluster.apply([shared("old", json!({}), json!({}))]).await?;
    has_provider(&cluster, "old", "generic").await?;
    add_node(&cluster, "hcloud://123").await?;
    let retained = json!({"reclaimPolicy": "Retain"});
    cluster.apply([shared("edge", json!({}), retained.clone()), service("game", "edge", &["7000/UDP"])]).await?;
    cluster.shows("portclaims", "service-game", "UnsupportedProtocol", "offers no UDP").await?;
    cluster.apply([service("web", "edge", &["7000"])]).await?;
    give_address(&cluster, "edge-1", json!({"ip": ADDRESS})).await?;
    cluster.ready("service-web").await?;
    cluster.when("balancerpools", "edge", |pool| pool["status"]["capacity"] == 5).await?;

    // Another controller, a lost status and a deletion change nothing for the pools that there are.
    let controller = json!({"metadata": {"labels": {"app.kubernetes.io/name": "metallb"}}});
    cluster.apply([pod("controller", "lb", &[]).with(controller)]).await?;
    cluster.kill_berth().await?;
    cluster.patch("balancerpools", "/edge/status", json!({"status": {"provider": null}})).await?;
    cluster.start_berth().await?;
    cluster.apply([shared("lan", json!({}), json!({}))]).await?;
    for (pool, provider) in [("lan", "metallb"), ("edge", "hetzner"), ("old", "generic")] {
        has_provider(&cluster, pool, provider).await?;
    }
    for (kind, name) in [("services", "web"), ("services", "game"), ("balancerpools", "edge")] {
        cluster.delete(kind, name).await?;
        cluster.gone(kind, name).await?;
    }
    cluster.apply([shared("edge", json!({}), retained), service("web", "edge", &["7000"])]).await?;
    has_provider(&cluster, "edge", "hetzner").await?;
    assert_eq!(cluster.ready("service-web").await?[0].address, ADDRESS);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn on_k3s_the_pool_names_the_fields_to_set() -> Result<()> {
    let cluster = start().await?;
    add_node(&cluster, "k3s://cloudy").await?;
    cluster.apply([shared("edge", json!({}), json!({}))]).await?;
    cluster.shows("balancerpools", "edge", "InvalidSpec", "needs declarePorts: true").await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn the_ranges_of_a_generic_pool_are_judged_by_the_clusters_provider() -> Result<()> {
    let cluster = start().await?;
    add_node(&cluster, "azure:///subscriptions/1").await?;
    let restricted = json!({"listener": {"sourceRanges": ["192.0.2.0/24"]}});
    cluster
        .apply([shared("edge", json!({"provider": "generic"}), restricted), service("web", "edge", &["7000"])])
        .await?;
    give_address(&cluster, "edge-1", json!({"ip": ADDRESS})).await?;
    cluster.ready("service-web").await?;
    assert!(condition(&cluster.get("balancerpools", "edge").await?, "SourceRangesTrusted").is_null());
    cluster.finish().await
}
