//! Two replicas from the chart: upgrades, and the loss of the leader's node with its volume.

use crate::recovery::Shop;
use crate::support::manifests::annotated;
use crate::support::*;

async fn run_in(rig: &Rig, pod: &str, args: &[&str]) -> Result<String> {
    rig.cluster.kubectl(&[&["exec", "-n", NAMESPACE, pod, "--", "berth"], args].concat(), "").await
}

async fn both_ready(rig: &Rig) -> Result<()> {
    rig.rolled_out(NAMESPACE, "statefulset/berth").await?;
    rig.ready_pods(NAMESPACE, 2).await.map(drop)
}

#[test]
fn a_standby_carries_on_through_upgrades_and_a_lost_node() -> Result<()> {
    on_nodes(async |rig| {
        rig.install(&[]).await?;
        let shop = Shop::open(rig).await?;
        let endpoint = socket_address(&shop.endpoints[0]).to_string();
        let before = jiff::Timestamp::now().to_string();
        rig.install(&["replicas=2"]).await?;
        both_ready(rig).await?;
        manual::follow(rig, &manual::blocks("disaster-recovery.md", "From a snapshot of etcd", "sh")?[0]).await?;
        both_ready(rig).await?;

        let lost = rig.leader("").await?;
        wait_for("the standby to be in step", async || {
            Ok(ensure!(run_in(rig, &lost, &["doctor"]).await?.contains("in step with it: berth-")))
        })
        .await?;
        let node = rig.get("pods", &format!("{NAMESPACE}/{lost}")).await?["spec"]["nodeName"].take();
        let node = rig.cluster.node(node.as_str().unwrap())?;
        let claim = rig.get("persistentvolumeclaims", &format!("{NAMESPACE}/data-{lost}")).await?;
        let volume = ["get", "pv", claim["spec"]["volumeName"].as_str().unwrap(), "-o=jsonpath={.spec.local.path}"];
        let volume = rig.cluster.kubectl(&volume, "").await?;
        let on_first_node = json!({"spec": {"template": {"spec": {"nodeName": "node-1"}}}});
        rig.apply([samples::gated(samples::workload("Deployment", "shop/web", 2, &["8080"])).with(on_first_node)])
            .await?;
        rig.rolled_out("shop", "deployment/web").await?;

        rig.cluster.cut_off(node).await?;
        for entry in std::fs::read_dir(volume.trim())? {
            let path = entry?.path();
            std::fs::remove_dir_all(&path).or_else(|_| std::fs::remove_file(&path))?;
        }
        let template = annotated(json!({"version": "2"}));
        rig.patch("deployments", "shop/web", json!({"spec": {"template": template}})).await?;
        rig.rolled_out("shop", "deployment/web").await?;
        let survivor = rig.leader(&lost).await?;
        assert!(run_in(rig, &survivor, &["who", &endpoint, "--at", &before]).await?.contains("service/shop/web"));
        assert!(run_in(rig, &survivor, &["why", "service/shop/web"]).await?.contains("is held by service/shop/first"));

        // The lost pod finds the Lease taken, and fills its empty volume from the new leader.
        rig.cluster.reconnect(node).await?;
        wait_for("the lost pod to have the history", async || {
            run_in(rig, &lost, &["doctor"]).await?;
            run_in(rig, &lost, &["who", &endpoint, "--at", &before]).await
        })
        .await?;
        shop.carries_on(rig).await
    })
}
