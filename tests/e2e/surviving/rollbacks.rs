//! etcd is put back from a snapshot, and the log is whole.

use super::*;

#[apply(only_on_the_rig)]
async fn a_running_berth_notices_and_follows_the_cluster_again() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([webhook_pool(&cluster)]).await?;
    let endpoints = join(&cluster, "web", 1).await?;
    let api_server = cluster.plane.simulated_api_server().unwrap();
    let snapshot = api_server.fork();
    for host in 2..6 {
        join(&cluster, &format!("app{host}"), host).await?;
    }
    cluster.settled().await?;

    api_server.go_back_to(&snapshot);
    cluster.run(pod("web-2", "web", &[]), "198.18.0.9").await?;
    cluster.backends(7000, &["198.18.0.1:7000".into(), "198.18.0.9:7000".into()]).await?;
    cluster.settled().await?;
    assert!(cluster.driver.listeners().into_keys().eq([7000]));
    assert_eq!(cluster.ready("service-web").await?, endpoints);
    cluster.tells(&["history"], "the cluster went back").await?;
    assert_eq!(cluster.metric("berth_recoveries_total").await?, 0.0);
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn a_snapshot_from_before_a_drain_revives_no_balancer() -> Result<()> {
    let mut cluster = start().await?;
    cluster.apply([service_pool()]).await?;
    join(&cluster, "web", 1).await?;
    cluster.settled().await?;
    let snapshot = cluster.plane.simulated_api_server().unwrap().fork();
    set_drain(&cluster, true).await?;
    cluster.gone("balancers", "edge-1").await?;
    let endpoints = cluster.ready("service-web").await?;
    assert_eq!(endpoints[0].balancer, "edge-2");

    cluster.kill_berth().await?;
    cluster.plane.simulated_api_server().unwrap().go_back_to(&snapshot);
    cluster.start_berth().await?;
    cluster.gone("balancers", "edge-1").await?;
    cluster.gone("services", &format!("{NAMESPACE}/edge-1")).await?;
    moves_to(&cluster, "edge-2").await?;
    let has_pod = |slice: &Value| slice["endpoints"][0]["addresses"][0] == "198.18.0.1";
    wait_for("the slice", async || {
        Ok(ensure!(has_pod(&cluster.get(SLICES, &format!("{NAMESPACE}/edge-2-tcp-7000")).await?)))
    })
    .await?;
    cluster.settled().await?;
    assert_eq!(cluster.ready("service-web").await?, endpoints);
    cluster.tells(&["history"], "the cluster went back").await?;
    cluster.finish().await
}

#[tokio::test]
async fn a_real_etcd_goes_back_to_before_a_drain_under_a_running_berth() -> Result<()> {
    // With a flag, no other test gets this control plane.
    let setup = Setup { without_kubelet: true, api_server_flags: &["--profiling=false"], ..Setup::default() };
    let mut cluster = Cluster::start(setup).await?;
    cluster.apply([service_pool()]).await?;
    join(&cluster, "web", 1).await?;
    cluster.settled().await?;
    cluster.plane.snapshot_etcd().await?;
    set_drain(&cluster, true).await?;
    cluster.gone("balancers", "edge-1").await?;
    let endpoints = cluster.ready("service-web").await?;
    join(&cluster, "late", 2).await?;

    cluster.plane.restore_etcd().await?;
    // It removes the slices of a Service that has gone.
    cluster.plane.start_controllers(&cluster.tools, &["garbagecollector".into()]).await?;
    cluster.run(pod("web-2", "web", &[]), "198.18.0.9").await?;
    cluster.gone("balancers", "edge-1").await?;
    cluster.gone("services", &format!("{NAMESPACE}/edge-1")).await?;
    moves_to(&cluster, "edge-2").await?;
    wait_for("one slice, with both pods", async || {
        let mut slices = cluster.list(SLICES).await?;
        slices.retain(|slice| slice["metadata"]["namespace"] == NAMESPACE);
        let [slice] = &slices[..] else { anyhow::bail!("there are {slices:?}") };
        Ok(ensure!(slice["metadata"]["name"] == "edge-2-tcp-7000" && items(&slice["endpoints"]).count() == 2))
    })
    .await?;
    cluster.settled().await?;
    assert_eq!(cluster.ready("service-web").await?, endpoints);
    cluster.tells(&["history"], "the cluster went back").await?;
    cluster.excuse_refusals();
    cluster.finish().await
}
