//! `ensurePolicy: Always`, and the timeout of each hook.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::*;

/// The shortest that a `LoadBalancer` or a group may ask for.
const PERIOD: Duration = Duration::from_secs(30);

#[apply(on_the_rig)]
async fn always_repeats_each_ensure_once_a_period_and_the_default_never() -> Result<()> {
    let cluster = Cluster::start(setup()).await?;
    let calls = Arc::new(Mutex::new(Vec::new()));
    let noted = calls.clone();
    cluster.driver.react(move |hook, request| {
        let balancer = request["lbInfo"]["name"].as_str().or(request["lbSpec"]["name"].as_str());
        noted.lock().push((hook.to_owned(), balancer.unwrap_or_default().to_owned(), Instant::now()));
        None
    });
    let times = |hook: &str, balancer: &str| -> Vec<Instant> {
        calls.lock().iter().filter(|call| call.0 == hook && call.1 == balancer).map(|call| call.2).collect()
    };

    run_pod(&cluster, "web-1", "web", 1).await?;
    cluster
        .apply([driver(&cluster.driver.url), balancer("once", json!({})), group("once", "once", "web", json!({}))])
        .await?;
    has_pods(&cluster, "once", &[1]).await?;
    let always = json!({"ensurePolicy": {"policy": "Always", "minPeriod": "30s"}});
    let often = json!({"spec": {"ensurePolicy": {"policy": "Always", "resyncPeriodInSeconds": 10}}});
    let bound = bind("game", &["bound"], "web").with(often);
    cluster.apply([balancer("always", always.clone()), group("always", "always", "web", always), bound]).await?;
    wait_for("the calls to be repeated", async || {
        ensure!(times("ensureBackend", "always").len() == 2 && times("ensureLoadBalancer", "always").len() == 1);
        Ok(ensure!(times("ensureBackend", "bound").len() >= 3 && times("ensureLoadBalancer", "bound").len() >= 2))
    })
    .await?;

    assert!(times("ensureLoadBalancer", "always")[0] - times("createLoadBalancer", "always")[0] >= PERIOD);
    for (balancer, period) in [("always", PERIOD), ("bound", Duration::from_secs(10))] {
        assert!(times("ensureBackend", balancer).windows(2).all(|pair| pair[1] - pair[0] >= period), "{balancer}");
    }
    assert_eq!((times("ensureBackend", "once").len(), times("ensureLoadBalancer", "once").len()), (1, 0));
    assert_eq!(cluster.driver.requests("generateBackendAddr").len(), 3);
    assert_eq!(cluster.driver.requests("ensureBackend").pop().unwrap()["injectedInfo"]["ticket"], "127.0.8.1:8000");
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn each_hook_has_its_own_timeout_which_an_edit_changes() -> Result<()> {
    let cluster = Cluster::start(setup()).await?;
    let with_timeout = |hook: &str, timeout: &str| {
        driver(&cluster.driver.url).with(json!({"spec": {"webhooks": [{"name": hook, "timeout": timeout}]}}))
    };
    cluster.driver.react(|_, _| Some(Reaction::Slow(1000)));
    run_pod(&cluster, "web-1", "web", 1).await?;
    let objects =
        [with_timeout("ensureBackend", "200ms"), balancer("web", json!({})), group("web", "web", "web", json!({}))];
    cluster.apply(objects).await?;

    // The hooks before it are as slow, and have the default.
    let record = wait_for("a record", async || cluster.list(RECORDS).await?.pop().context("there is none")).await?;
    cluster.event(record["metadata"]["name"].as_str().unwrap(), "FailedEnsureBackend", "no answer in 200ms").await?;
    assert_eq!(cluster.driver.requests("createLoadBalancer").len(), 1);
    assert_eq!(cluster.driver.requests("generateBackendAddr").len(), 1);

    // Longer than the default of 10 seconds.
    cluster.driver.react_to("ensureBackend", Reaction::Slow(11_000));
    cluster.apply([with_timeout("ensureBackend", "1m")]).await?;
    records(&cluster, RECORDS, 1).await?;
    cluster.finish().await
}
