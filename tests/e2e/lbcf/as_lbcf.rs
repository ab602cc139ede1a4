//! What LBCF took and did, Berth takes and does.

use super::*;

#[tokio::test]
async fn every_odd_object_that_lbcf_admitted_is_admitted_and_served() -> Result<()> {
    let cluster = Cluster::start(setup()).await?;
    let hooks = json!([{"name": "ensureBackend", "timeout": ".5m"}, {"name": "validateBackend", "timeout": "+30s"}]);
    cluster.apply([driver(&cluster.driver.url).with(json!({"spec": {"webhooks": hooks}}))]).await?;
    run_pod(&cluster, "web-1", "web", 1).await?;
    run_pod(&cluster, "other-1", "other", 2).await?;

    let policies = [
        json!({"policy": "always"}),
        json!({"minPeriod": "10s"}),
        json!({"policy": "Always", "resyncPeriodInSeconds": 5}),
    ];
    for (index, policy) in policies.into_iter().enumerate() {
        let (name, more) = (format!("odd-{index}"), json!({"ensurePolicy": policy}));
        cluster.apply([balancer(&name, more.clone())]).await?;
        let unused = json!({"deregisterWebhook": {"failurePolicy": "Whatever"}});
        cluster.apply([group(&name, &name, "web", more.with(unused))]).await?;
        has_pods(&cluster, &name, &[1]).await?;
    }
    let nobody = json!({"pods": {"byLabel": null, "byName": []}});
    cluster.patch(GROUPS, "odd-0", json!({"spec": nobody})).await?;
    has_pods(&cluster, "odd-0", &[]).await?;

    let odd = json!({"pods": {"byName": ["other-1"]}, "ensurePolicy": {"policy": "Always", "minPeriod": "5s"}});
    cluster.apply([bind("game", &["lb-"], "web").with(json!({"spec": odd}))]).await?;
    has_pods(&cluster, "lb-", &[1]).await?;

    is_refused(&cluster, group("spaced", "odd-1", "a b", json!({})), "is not a valid label").await?;
    is_refused(&cluster, bind("spaced", &["a"], "a b"), "is not a valid label").await?;
    cluster.finish().await
}

#[tokio::test]
async fn the_balancers_of_a_bind_are_validated_together() -> Result<()> {
    let cluster = Cluster::start(setup()).await?;
    cluster.apply([driver(&cluster.driver.url)]).await?;
    // In turn, the six calls would outlast the review.
    cluster.driver.react(|hook, _| hook.starts_with("validate").then_some(Reaction::Slow(5000)));
    cluster.apply([bind("game", &["a", "b", "c"], "web")]).await?;
    assert_eq!(cluster.driver.requests("validateBackend").len(), 3);
    cluster.finish().await
}

#[tokio::test]
async fn taking_off_the_finalizer_before_a_deletion_keeps_the_balancer() -> Result<()> {
    let cluster = Cluster::start(setup()).await?;
    cluster.apply([driver(&cluster.driver.url), balancer("kept", json!({})), bind("kept", &["bound"], "web")]).await?;
    has_pods(&cluster, "kept", &[]).await?;
    has_pods(&cluster, "bound", &[]).await?;
    for kind in [BALANCERS, BINDS] {
        cluster.patch(kind, "kept", json!({"metadata": {"finalizers": null}})).await?;
        cluster.settled().await?;
        cluster.delete(kind, "kept").await?;
        cluster.gone(kind, "kept").await?;
    }
    cluster.settled().await?;
    assert_eq!(cluster.driver.made().len(), 2);
    cluster.finish().await
}

#[tokio::test]
async fn a_running_lbcf_keeps_its_objects_and_a_later_crd_is_served() -> Result<()> {
    let mut cluster =
        Cluster::start(Setup { apis: &["pools", "clb-ingress", "lbcf", "lbcf-old"], without_berth: true, ..setup() })
            .await?;
    cluster.args.retain(|arg| !arg.starts_with("--apis"));
    cluster.plane.kubectl(&["delete", "crd", &format!("backendgroups.{OLD}")], "").await?;
    let predecessor = "kube-system/lbcf-controller-5d9c7-x2x7k";
    run_pod(&cluster, predecessor, "lbcf", 9).await?;
    cluster.apply([driver(&cluster.driver.url), balancer("web", json!({}))]).await?;
    // Its admission starts only with the API, so there is none to wait for.
    cluster.berth = Some(cluster.spawn_berth("a")?);
    cluster.berth().wait_ready().await?;
    cluster.settled().await?;
    assert!(cluster.berth().process().log().contains("the lbcf API is left to it"));
    assert_eq!(cluster.driver.calls().len(), 0);

    cluster.delete("pods", predecessor).await?;
    has_pods(&cluster, "web", &[]).await?;

    cluster.install_crds("lbcf-old").await?;
    let in_old_group = |object: Value| object.with(json!({"apiVersion": format!("{OLD}/v1beta1")}));
    cluster.apply([driver(&cluster.driver.url), balancer("later", json!({}))].map(in_old_group)).await?;
    has_pods(&cluster, "later", &[]).await?;
    assert_eq!(cluster.driver.requests("createLoadBalancer").len(), 2);
    cluster.finish().await
}
