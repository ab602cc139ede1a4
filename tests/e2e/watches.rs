//! Watches that are slow, break, or bring something unreadable.

use crate::support::manifests::*;
use crate::support::*;

#[tokio::test]
async fn a_restart_with_many_pages_of_pods_removes_nothing() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    cluster
        .apply([
            pool("edge", &cluster.driver.url, json!({})),
            service("web", "edge", &["8000"]),
            pod("z-web", "web", &[]),
        ])
        .await?;
    let backend = [format!("{}:8000", cluster.pod_ip("z-web").await?)];
    cluster.backends(8000, &backend).await?;
    // They are listed first, so the one that matters is on a later page.
    let elsewhere = json!({"spec": {"nodeName": "elsewhere"}});
    cluster.apply_many((0..520).map(|index| pod(&format!("a-{index}"), "other", &[]).with(elsewhere.clone()))).await?;
    cluster.settled().await?;
    cluster.driver.take_mutations();
    cluster.start_berth().await?;
    cluster.settled().await?;
    assert_eq!(cluster.driver.take_mutations().len(), 0);
    cluster.finish().await
}

#[tokio::test]
async fn an_unreadable_object_or_a_deleted_crd_freezes_its_ports() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    cluster
        .apply([
            pool("edge", &cluster.driver.url, json!({})),
            plain_service("web", &["8000"]),
            claim("odd", "edge", "web", json!({})),
        ])
        .await?;
    cluster.ready_on("odd", &[8000]).await?;
    let schemaless = json!([{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema", "value": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}]);
    let crd = "portclaims.berth.dev";
    cluster.plane.kubectl(&["patch", "crd", crd, "--type=json", "-p", &schemaless.to_string()], "").await?;
    wait_for("the new schema", async || cluster.patch("portclaims", "odd", json!({"spec": {"ports": "all"}})).await)
        .await?;

    cluster.start_berth().await?;
    cluster.shows("portclaims", "odd", "Unreadable", "spec.ports").await?;
    cluster.apply([claim("fine", "edge", "web", json!({}))]).await?;
    cluster.ready_on("fine", &[8001]).await?;

    cluster.plane.kubectl(&["delete", "crd", crd], "").await?;
    cluster.apply([service("later", "edge", &["9000"])]).await?;
    cluster.backends(9000, &[]).await?;
    assert!(cluster.driver.listeners().keys().eq(&[8000, 8001, 9000]));
    assert_eq!(cluster.driver.requests("deleteLoadBalancer").len(), 0);
    cluster.finish().await
}

#[tokio::test]
async fn a_deletion_during_a_stalled_watch_is_found_by_a_fresh_list() -> Result<()> {
    let mut cluster =
        Cluster::start(Setup { without_berth: true, args: &["--watch-timeout=3s"], ..Setup::default() }).await?;
    let server = cluster.plane.url().replace("https://", "");
    let relay = Relay::to(server.parse()?).await;
    let relayed = std::fs::read_to_string(&cluster.kubeconfig)?.replace(&server, &relay.address.to_string());
    cluster.kubeconfig = cluster.dir.path().join("relayed");
    std::fs::write(&cluster.kubeconfig, relayed)?;
    cluster.start_berth().await?;
    cluster
        .apply([
            pool("edge", &cluster.driver.url, json!({})),
            service("web", "edge", &["8000"]),
            pod("web-1", "web", &[]),
        ])
        .await?;
    cluster.backends(8000, &[format!("{}:8000", cluster.pod_ip("web-1").await?)]).await?;
    cluster.settled().await?;

    // Paused, so that it cannot start a new watch before the old one is cut.
    cluster.berth().process().signal(Signal::SIGSTOP)?;
    relay.silence_open_connections();
    cluster.delete("pods", "web-1").await?;
    cluster.gone("pods", "web-1").await?;
    cluster.berth().process().signal(Signal::SIGCONT)?;
    cluster.backends(8000, &[]).await?;
    let history = cluster.ask(&["history", "--object", "service/default/web"]).await?;
    assert!(history.contains("pod/default/web-1 was missing from a fresh list"), "{history}");
    cluster.finish().await
}

#[tokio::test]
async fn settling_waits_for_a_change_that_berth_has_yet_to_see_and_for_its_slow_calls() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({}))]).await?;
    cluster.driver.react(|_, _| Some(Reaction::Slow(300)));
    for port in 8000..8003 {
        cluster.apply([service(&format!("web-{port}"), "edge", &[&port.to_string()])]).await?;
        cluster.settled().await?;
        assert!(cluster.driver.listeners().contains_key(&port));
    }
    cluster.delete("services", "web-8000").await?;
    cluster.settled().await?;
    assert!(!cluster.driver.listeners().contains_key(&8000));
    cluster.finish().await
}

#[tokio::test]
async fn claims_keep_their_ports_while_their_crd_is_installed_again() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let claims = ["first", "second"].map(|name| claim(name, "edge", "web", json!({})));
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), plain_service("web", &["8000"])]).await?;
    for (claim, port) in claims.iter().zip(8000..) {
        cluster.apply([claim.clone()]).await?;
        cluster.ready_on(claim["metadata"]["name"].as_str().unwrap(), &[port]).await?;
    }
    cluster.plane.kubectl(&["delete", "crd", "portclaims.berth.dev"], "").await?;
    cluster.install_crds("pools").await?;
    // Once the second is Ready, Berth has listed the kind without the first.
    for (claim, port) in claims.iter().zip([8000, 8001]).rev() {
        wait_for("the kind to be served", async || cluster.apply([claim.clone()]).await).await?;
        cluster.ready_on(claim["metadata"]["name"].as_str().unwrap(), &[port]).await?;
    }
    assert_eq!(cluster.driver.requests("deleteLoadBalancer").len(), 0);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn refused_watches_cause_at_most_five_lists_in_ten_seconds() -> Result<()> {
    let cluster = Cluster::start(Setup { args: &["--watch-timeout=1s"], ..Setup::default() }).await?;
    let roles = "rbac.authorization.k8s.io/v1/clusterroles";
    let role = cluster.get(roles, "/berth").await?.to_string();
    let started = tokio::time::Instant::now();
    cluster.replace(roles, &serde_json::from_str(&role.replace(r#""watch""#, r#""list""#))?).await?;
    // Each failure is followed by one list.
    let is_about_pods = |line: &&str| line.contains("a watch failed") && line.contains("pods");
    let failures = || cluster.output().lines().filter(is_about_pods).count();
    wait_for("six refusals", async || Ok(ensure!(failures() >= 6))).await?;
    assert!(started.elapsed().as_secs() >= 12, "{:?}", started.elapsed());
    Ok(())
}
