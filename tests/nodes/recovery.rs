//! A lost node and a restored backup, each by the manual's steps.

use std::fs;

use berth_sandbox::nodes::{BERTH_REPOSITORY, BERTH_TAG, MOVABLE_STORAGE, Node, Traffic};

use crate::support::manifests::service;
use crate::support::*;

/// A Service under load, whose pods and balancer are on `node-1`, where Berth never is.
pub struct Shop {
    pub endpoints: Vec<Endpoint>,
    load: Traffic,
}

impl Shop {
    pub async fn open(rig: &Rig) -> Result<Self> {
        rig.nginx_pool("edge", json!({})).await?;
        rig.tenant("shop").await?;
        // It takes the number first, so a Berth that forgot the shop's would not choose the same again.
        rig.apply([service("shop/first", "edge", &["8080"])]).await?;
        let first = rig.ready("shop/service-first").await?;
        rig.apply([service("shop/web", "edge", &["8080"]), web_pod("web-1")]).await?;
        let endpoints = rig.ready("shop/service-web").await?;
        assert_eq!([first[0].external_port, endpoints[0].external_port], [8080, 8081]);
        rig.answers(&endpoints[0], "shop/web-1").await?;
        let load = rig.outside.load(Protocol::Http, socket_address(&endpoints[0]));
        Ok(Self { endpoints, load })
    }

    /// Berth acts again, no port has moved, and no request has failed.
    pub async fn carries_on(self, rig: &Rig) -> Result<()> {
        rig.apply([web_pod("web-2")]).await?;
        rig.answers(&self.endpoints[0], "shop/web-2").await?;
        assert_eq!(rig.ready("shop/service-web").await?, self.endpoints);
        let tally = self.load.stop().await?;
        eprintln!("{tally}");
        tally.ensure_lossless()
    }
}

fn web_pod(name: &str) -> Value {
    samples::pod(&format!("shop/{name}"), "web", &["8080"]).with(json!({"spec": {"nodeName": "node-1"}}))
}

async fn berths_node(rig: &Rig) -> Result<&Node> {
    let pod = rig.when("pods", "berth-system/berth-0", |pod| condition(pod, "Ready")["status"] == "True").await?;
    rig.cluster.node(pod["spec"]["nodeName"].as_str().unwrap())
}

/// Waits until Kubernetes has noticed the loss, runs one of the manual's two blocks, and waits for Berth.
async fn start_elsewhere(rig: &Rig, lost: &Node, way: usize) -> Result<()> {
    rig.when("nodes", &lost.name(), |node| node["spec"]["taints"].is_array()).await?;
    manual::follow(rig, &manual::blocks("operations.md", "A lost node", "sh")?[way]).await?;
    assert_ne!(berths_node(rig).await?.name(), lost.name());
    Ok(())
}

#[test]
fn a_lost_node_whose_volume_can_move_loses_nothing() -> Result<()> {
    on_nodes(async |rig| {
        rig.install(&[&format!("volume.storageClass={MOVABLE_STORAGE}")]).await?;
        let shop = Shop::open(rig).await?;
        let history = rig.berth(&["history"]).await?;

        let lost = berths_node(rig).await?;
        rig.cluster.power_off(lost).await?;
        start_elsewhere(rig, lost, 0).await?;

        shop.carries_on(rig).await?;
        assert!(rig.berth(&["history"]).await?.len() > history.len());
        assert!(rig.berth(&["why", "service/shop/web"]).await?.contains("is held by service/shop/first"));
        assert_eq!(rig.metric("berth_recoveries_total").await?, 0.0);
        rig.cluster.power_on(lost).await
    })
}

#[test]
fn a_lost_node_whose_volume_cannot_move_keeps_every_port() -> Result<()> {
    on_nodes(async |rig| {
        rig.install(&[]).await?;
        let shop = Shop::open(rig).await?;

        // The old Berth keeps running there.
        let lost = berths_node(rig).await?;
        rig.cluster.cut_off(lost).await?;
        start_elsewhere(rig, lost, 1).await?;
        rig.event("edge", "Recovered", "").await?;
        assert_eq!(rig.metric("berth_recoveries_total").await?, 1.0);

        rig.cluster.reconnect(lost).await?;
        shop.carries_on(rig).await
    })
}

#[test]
fn a_restored_backup_has_its_history_and_catches_up() -> Result<()> {
    on_nodes(async |rig| {
        rig.install(&["replicas=2"]).await?;
        let shop = Shop::open(rig).await?;
        let steps = manual::blocks("operations.md", "Back up and restore", "sh")?;
        manual::follow(rig, &steps[0]).await?;
        rig.apply([service("shop/later", "edge", &["8080"])]).await?;
        let later = rig.ready("shop/service-later").await?;
        let old_volume = rig.get("persistentvolumeclaims", "berth-system/data-berth-0").await?;

        // The two changes that the manual asks for.
        let manifest = manual::blocks("operations.md", "Back up and restore", "yaml")?.remove(0);
        let manifest = manifest.replace("registry.example/berth:0.2.0", &format!("{BERTH_REPOSITORY}:{BERTH_TAG}"));
        let manifest = manifest.replace("  restartPolicy:", "  nodeSelector: {role: berth}\n  restartPolicy:");
        fs::write(rig.cluster.home().join("restore.yaml"), manifest)?;
        rig.cluster.run(BERTH, &["log", "verify", "--backup", "berth.backup"], "").await?;
        manual::follow(rig, &steps[1]).await?;
        rig.ready_pods(NAMESPACE, 2).await?;

        let volume = rig.get("persistentvolumeclaims", "berth-system/data-berth-0").await?;
        assert_ne!(volume["spec"]["volumeName"], old_volume["spec"]["volumeName"]);
        assert!(rig.berth(&["why", "service/shop/web"]).await?.contains("is held by service/shop/first"));
        let holder = rig.berth(&["who", &socket_address(&later[0]).to_string()]).await?;
        assert!(holder.contains("service/shop/later"), "{holder}");
        assert_eq!(rig.ready("shop/service-later").await?, later);
        shop.carries_on(rig).await
    })
}
