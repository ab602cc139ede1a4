//! A pool that is deleted and applied again.

use crate::clouds::controller::Kind;
use crate::clouds::site::{Site, add_pool, on_each, start};
use crate::service_driver::static_pool;
use crate::support::manifests::*;
use crate::support::*;

/// Gives the pool a balancer and deletes the pool. Returns the balancer's address.
async fn use_and_delete(cluster: &Cluster, pool: &Value) -> Result<String> {
    cluster.apply([pool.clone(), service("web", "edge", &["7000"])]).await?;
    let address = cluster.ready("service-web").await?.remove(0).address;
    cluster.delete("balancerpools", "edge").await?;
    cluster.delete("services", "web").await?;
    cluster.gone("balancerpools", "edge").await?;
    cluster.gone("portclaims", "service-web").await?;
    Ok(address)
}

#[apply(on_the_rig)]
async fn a_webhooks_balancer_is_taken_back_only_under_the_same_settings() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    let edge = pool("edge", &cluster.driver.url, json!({"portCooldown": "0s"}));
    let first = use_and_delete(&cluster, &edge).await?;
    let private = edge.clone().with(json!({"spec": {"create": {"parameters": {"network": "private"}}}}));
    assert_ne!(use_and_delete(&cluster, &private).await?, first);

    cluster.start_berth().await?;
    cluster.apply([edge.clone()]).await?;
    cluster.when("balancers", "edge-1", |balancer| balancer["status"]["address"] == first).await?;
    cluster.tells(&["history"], "decided to take back, as edge-1").await?;
    assert_eq!(use_and_delete(&cluster, &edge).await?, first);
    assert_eq!(cluster.driver.made().len(), 2);

    // This pool would delete it at once, so it waits for a claim.
    cluster.apply([edge.with(json!({"spec": {"reclaimPolicy": "Delete"}}))]).await?;
    cluster.settled().await?;
    assert_eq!(cluster.driver.made().len(), 2);
    cluster.apply([service("web", "edge", &["7000"])]).await?;
    assert_eq!(cluster.ready("service-web").await?[0].address, first);
    cluster.delete("services", "web").await?;
    wait_for("its deletion", async || Ok(ensure!(cluster.driver.made().len() == 1))).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_service_is_taken_back_only_with_its_mark() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let addresses = json!({"service": {"addresses": ["203.0.113.7", "203.0.113.8"]}});
    let edge = static_pool("edge", json!({"reclaimPolicy": "Retain", "driver": addresses}));
    let name = format!("{NAMESPACE}/edge-1");
    let first = use_and_delete(&cluster, &edge).await?;
    let uid = cluster.get("services", &name).await?["metadata"]["uid"].take();
    assert_eq!(use_and_delete(&cluster, &edge).await?, first);
    assert_eq!(cluster.get("services", &name).await?["metadata"]["uid"], uid);

    cluster.patch("services", &name, annotated(json!({"berth.dev/record-id": null}))).await?;
    let unmarked = cluster.get("services", &name).await?;
    assert_ne!(use_and_delete(&cluster, &edge).await?, first);
    assert_eq!(cluster.get("services", &name).await?, unmarked);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn an_instance_is_taken_back_unless_it_has_lost_its_marks_or_is_listed() -> Result<()> {
    let cluster = start(&[]).await?;
    let test = async |site: &Site<'_>, mode: &str| {
        let apply_pool = async |more: Value| {
            let spec = json!({"mode": mode, "portCooldown": "0s", "reclaimPolicy": "Retain"});
            add_pool(&cluster, &site.name, site.cloud, spec.with(more)).await
        };
        let use_and_delete = async |left: &[&[&str]]| {
            site.join("web", &["80"], &[80]).await?;
            cluster.delete("balancerpools", &site.name).await?;
            cluster.delete("services", &site.path("web")).await?;
            site.has(left).await?;
            cluster.gone("balancerpools", &site.name).await?;
            cluster.gone("portclaims", &site.claim("web")).await
        };
        for _ in ["new", "taken back"] {
            apply_pool(json!({})).await?;
            use_and_delete(&[&[]]).await?;
        }

        let id = site.cloud.account().instances[0].id.clone();
        if site.kind == Kind::Alibaba {
            apply_pool(json!({"existing": [{"id": id}]})).await?;
            cluster.tells(&["history"], "the retained balancer is already").await?;
            return use_and_delete(&[&[]]).await;
        }
        site.cloud.account().instance(&id).tags.clear();
        site.cloud.account().instance(&id).request["description"] = "mine".into();
        apply_pool(json!({"reclaimPolicy": "Delete"})).await?;
        site.join("web", &["80"], &[80]).await?;
        ensure!(site.listeners().iter().map(Vec::len).eq([0, 1]), "the cloud has {:?}", site.listeners());
        use_and_delete(&[&[]]).await?;
        Ok(ensure!(site.cloud.account().instances[0].id == id))
    };
    on_each(&cluster, &[Kind::Tke], "Direct", async |site| test(site, "Direct").await).await?;
    on_each(&cluster, &[Kind::Alibaba, Kind::Cce], "Delegate", async |site| test(site, "Delegate").await).await?;
    cluster.finish().await
}
