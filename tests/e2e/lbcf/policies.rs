//! Edits, deregister policies and tenants' drivers.

use super::*;

#[apply(on_the_rig)]
async fn edits_reach_the_driver_and_policies_decide_which_pods_stay() -> Result<()> {
    let mut cluster = Cluster::start(Setup { without_berth: true, ..setup() }).await?;
    cluster.args.push("--informer-resync-period=300ms".into());
    cluster.start_berth().await?;
    let authenticated = driver(&cluster.driver.url).with(json!({"spec": {"secretName": "edge"}}));
    cluster.apply([secret("edge", json!({"token": "sesame"})), authenticated]).await?;
    run_pod(&cluster, "web-1", "web", 1).await?;
    for (name, policy) in [("ready", "IfNotReady"), ("running", "IfNotRunning"), ("judged", "Webhook")] {
        let policy = json!({"deregisterPolicy": policy, "deregisterWebhook": {"driverName": "lbcf-driver"}});
        cluster.apply([group(name, name, "web", policy), balancer(name, json!({}))]).await?;
        has_pods(&cluster, name, &[1]).await?;
    }
    assert!(cluster.driver.calls().iter().all(|call| call.authorization.as_deref() == Some("Bearer sesame")));

    cluster.patch(BALANCERS, "ready", json!({"spec": {"attributes": {"size": "2"}}})).await?;
    cluster.patch(GROUPS, "ready", json!({"spec": {"parameters": {"weight": "7"}}})).await?;
    cluster.event("ready", "SuccEnsureLoadBalancer", "").await?;
    assert_eq!(cluster.driver.requests("ensureLoadBalancer")[0]["lbInfo"]["name"], "ready");
    wait_for("the new parameters", async || {
        let (last, all) =
            (cluster.driver.requests("ensureBackend").pop().unwrap(), records(&cluster, RECORDS, 3).await?);
        ensure!(last["parameters"]["weight"] == "7" && last["injectedInfo"]["ticket"] == "127.0.8.1:8000", "{last}");
        Ok(ensure!(
            all.iter().any(|r| r["spec"]["parameters"]["weight"] == "7" && r["spec"]["lbAttributes"]["size"] == "2")
        ))
    })
    .await?;

    set_status(&cluster, "pods", "web-1", json!({"conditions": [{"type": "Ready", "status": "False"}]})).await?;
    has_pods(&cluster, "ready", &[]).await?;
    cluster.event("judged", "WebhookFailed", "404").await?;
    let judge = |keeps: bool| {
        cluster.driver.react(move |hook, request| {
            let staying = if keeps { request["notReadyPods"].clone() } else { Value::Null };
            (hook == "judgePodDeregister").then(|| Reaction::Reply(json!({"succ": true, "doNotDeregister": staying})))
        });
    };
    judge(true);
    let asked = cluster.driver.requests("judgePodDeregister").len();
    wait_for("two verdicts", async || Ok(ensure!(cluster.driver.requests("judgePodDeregister").len() > asked + 1)))
        .await?;
    has_pods(&cluster, "judged", &[1]).await?;
    judge(false);
    has_pods(&cluster, "judged", &[]).await?;
    has_pods(&cluster, "running", &[1]).await?;
    set_status(&cluster, "pods", "web-1", json!({"phase": "Failed"})).await?;
    has_pods(&cluster, "running", &[]).await?;
    assert_eq!(cluster.driver.made().len(), 3);

    cluster.finish().await
}

/// Admission would refuse the balancer before the controller saw it. Only a real host resolves the name.
#[tokio::test]
async fn a_tenants_driver_reaches_only_the_networks_and_secrets_that_are_offered() -> Result<()> {
    let mut cluster = Cluster::start(Setup { without_admission: true, ..setup() }).await?;
    cluster.apply([secret("edge", json!({"token": "sesame"}))]).await?;
    let url = cluster.driver.url.replace("127.0.0.1", "localhost");
    let tenant = lbcf("LoadBalancerDriver", "own", json!({"driverType": "Webhook", "url": url}));
    cluster.apply([tenant, balancer("tenant", json!({"lbDriver": "own"}))]).await?;
    cluster.event("tenant", "FailedCreateLoadBalancer", "--tenant-driver-allow").await?;
    cluster.patch(DRIVERS, "own", json!({"spec": {"secretName": "edge"}})).await?;
    cluster.args.push("--tenant-driver-allow=127.0.0.0/8".into());
    cluster.start_berth().await?;
    cluster.event("tenant", "FailedCreateLoadBalancer", "does not list default/own").await?;
    assert_eq!(cluster.driver.made().len(), 0);
    let offered =
        secret("edge", json!({"token": "sesame"})).with(annotated(json!({"berth.dev/drivers": "default/own"})));
    cluster.apply([offered]).await?;
    has_pods(&cluster, "tenant", &[]).await?;
    cluster.finish().await
}
