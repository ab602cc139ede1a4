//! The manual's steps to uninstall, run as they are written.

use super::*;

#[tokio::test]
async fn the_manuals_steps_remove_every_kind_of_claim_every_balancer_and_berth() -> Result<()> {
    // Its CRDs and its namespace go, so the control plane is this test's own.
    let mut cluster = Cluster::start(Setup { api_server_flags: &["--v=0"], ..Setup::default() }).await?;
    let mut controllers = berth_sandbox::Options::default().controllers;
    controllers.push("pvc-protection".into());
    cluster.plane.start_controllers(&cluster.tools, &controllers).await?;
    let claiming = json!({"spec": {"template": annotated(json!({"berth.dev/pool": "edge"}))}});
    let of_class = json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": "berth.dev/berth"}});
    let selector = json!({"serviceSelector": {"matchLabels": {"public": "yes"}}});
    cluster.plane.create_namespace("shop").await?;
    cluster
        .apply([
            pool("edge", &cluster.driver.url, selector),
            service("shop/annotated", "edge", &["80"]),
            plain_service("shop/selected", &["81"]).with(json!({"metadata": {"labels": {"public": "yes"}}})),
            plain_service("shop/classy", &["82"]).with(of_class),
            plain_service("target", &["83"]),
            claim("written", "edge", "target", json!({})),
            workload("Deployment", "shop/arena", 2, &["7777/UDP"]).with(claiming.clone()),
            workload("StatefulSet", "shop/valkey", 2, &["6379"]).with(claiming),
        ])
        .await?;
    cluster.all_ready(8).await?;

    let [release, remove] = &manual::blocks("operations.md", "Uninstall", "sh")?[..] else {
        panic!("the section has other blocks")
    };
    cluster.follow(release).await?;
    cluster.settled().await?;
    for kind in ["balancerpools", "balancers", "portclaims"] {
        assert_eq!(cluster.list(kind).await?, [Value::Null; 0], "{kind}");
    }
    assert!(cluster.driver.listeners().is_empty() && !cluster.driver.requests("deleteLoadBalancer").is_empty());
    let left = [cluster.list("services").await?, cluster.list("pods").await?].concat();
    assert_eq!(left.iter().filter(|object| object["metadata"]["namespace"] == "shop").count(), 7);
    assert!(left.iter().all(|object| object["metadata"]["annotations"]["berth.dev/endpoints"].is_null()));

    // Berth ran as a process, so the release that Helm is to remove takes over its account only now.
    cluster.kill_berth().await?;
    let kubeconfig = format!("--kubeconfig={}", cluster.plane.kubeconfig().display());
    let values =
        ["--take-ownership", "--force-conflicts", "--set=image.repository=registry.example/berth", &kubeconfig];
    chart::helm(&cluster.tools, "install", &values).await?;
    cluster.follow(remove).await?;
    let kinds = "crds,namespaces,clusterroles,clusterrolebindings,validatingadmissionpolicies";
    let left = cluster.plane.kubectl(&["get", kinds, "-o", "name"], "").await?;
    assert!(!left.contains("berth"), "{left}");
    cluster.finish().await
}
