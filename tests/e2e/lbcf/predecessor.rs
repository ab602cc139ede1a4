//! Berth beside the controllers that it replaces.

use super::*;
use crate::clb::{ingress, rule};

const VALIDATING: &str = "admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

#[apply(on_the_rig)]
async fn without_apis_berth_serves_pools_and_what_its_log_holds() -> Result<()> {
    let mut cluster =
        Cluster::start(Setup { apis: &["pools", "clb-ingress", "lbcf"], without_berth: true, ..setup() }).await?;
    let named = cluster.args.clone();
    let unnamed: Vec<_> = named.iter().filter(|arg| !arg.starts_with("--apis")).cloned().collect();
    let edge = pool("edge", &cluster.driver.url, json!({"create": {"max": 1}}));
    let rules = |port| ingress("shop", "edge", json!({"tcp": [rule("web", port)]}));
    cluster.apply([edge, service("web", "edge", &["8000"]), rules(7000)]).await?;
    cluster.apply([driver(&cluster.driver.url), balancer("first", json!({}))]).await?;
    cluster.args.clone_from(&unnamed);
    cluster.start_berth().await?;
    cluster.ready("service-web").await?;
    cluster.settled().await?;
    assert!(cluster.driver.listeners().into_keys().eq([8000]));
    assert_eq!(cluster.driver.made().len(), 2);

    cluster.args = named;
    cluster.start_berth().await?;
    cluster.backends(7000, &[]).await?;
    has_pods(&cluster, "first", &[]).await?;
    cluster.args = unnamed;
    cluster.start_berth().await?;
    cluster.apply([rules(7001), balancer("second", json!({}))]).await?;
    cluster.backends(7001, &[]).await?;
    has_pods(&cluster, "second", &[]).await?;
    cluster.finish().await
}

#[tokio::test]
async fn an_lbcf_that_restarts_or_comes_back_keeps_its_objects_and_its_admission() -> Result<()> {
    let mut cluster =
        Cluster::start(Setup { apis: &["pools", "lbcf"], without_berth: true, without_admission: true, ..setup() })
            .await?;
    let deployment = |replicas| workload("Deployment", "kube-system/lbcf-controller", replicas, &[]);
    let its_pod = "kube-system/lbcf-controller-5d9c7-x2x7k";
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "lbcf-validate"},
    });
    cluster.apply([configuration, driver(&cluster.driver.url), balancer("web", json!({}))]).await?;

    // Between two pods, and then with one whose container is not ready.
    for state in [vec![deployment(1)], vec![deployment(0), pod(its_pod, "lbcf", &[])]] {
        cluster.kill_berth().await?;
        cluster.apply(state).await?;
        cluster.start_berth().await?;
        cluster.settled().await?;
        assert_eq!((cluster.list(VALIDATING).await?.len(), cluster.driver.calls().len()), (1, 0));
    }
    cluster.delete("pods", its_pod).await?;
    has_pods(&cluster, "web", &[]).await?;
    wait_for("its admission to go", async || Ok(ensure!(cluster.list(VALIDATING).await?.is_empty()))).await?;

    run_pod(&cluster, its_pod, "lbcf", 9).await?;
    wait_for("Berth to give way", async || {
        let output = cluster.output();
        let since = output.split_once("lbcf-controller is back").context("it has not noticed")?.1;
        Ok(ensure!(since.contains("the lbcf API is left to it")))
    })
    .await?;
    cluster.berth().wait_ready().await?;
    cluster.apply([balancer("later", json!({}))]).await?;
    cluster.settled().await?;
    assert_eq!(cluster.driver.made().len(), 1);
    cluster.finish().await
}
