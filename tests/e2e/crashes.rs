//! Kills and restarts under constant churn, and two Berths at once.

use std::time::{Duration, Instant};

use crate::support::churn::{Churn, pool_for_churn};
use crate::support::manifests::*;
use crate::support::*;

async fn churning_cluster() -> Result<(Cluster, Churn)> {
    let cluster = Cluster::with_nginx().await?;
    cluster.apply([pool_for_churn(&cluster)]).await?;
    Ok((cluster, Churn::new()))
}

#[tokio::test]
async fn kills_at_random_moments_move_and_leak_nothing() -> Result<()> {
    let (mut cluster, churn) = churning_cluster().await?;
    for round in 0..std::env::var("BERTH_KILL_ROUNDS").map_or(10, |rounds| rounds.parse().unwrap()) {
        churn.run(&cluster).await?;
        cluster.kill_berth().await?;
        if round % 5 == 4 {
            cluster.nginx.as_mut().unwrap().restart().await?;
        }
        // Not waited for, so that some kills come while it starts.
        cluster.berth = Some(cluster.spawn_berth("a")?);
        if churn.below(3) > 0 {
            cluster.berth().wait_ready().await?;
        }
    }
    churn.converge(&cluster).await?;
    assert!(!cluster.ask(&["history", "-o", "json"]).await?.contains(r#""kind":"recovery""#));
    cluster.finish().await
}

#[tokio::test]
async fn api_server_restarts_move_and_leak_nothing() -> Result<()> {
    let (mut cluster, churn) = churning_cluster().await?;
    for _ in 0..2 {
        churn.run(&cluster).await?;
        cluster.plane.stop_api_server().await?;
        wait_for("the fence to close", async || Ok(ensure!(cluster.metric("berth_ready").await? == 0.0))).await?;
        cluster.plane.start_api_server().await?;
        churn.run(&cluster).await?;
    }
    churn.converge(&cluster).await?;
    cluster.excuse_refusals();
    cluster.finish().await
}

#[tokio::test]
async fn only_the_holder_of_the_lease_acts() -> Result<()> {
    let mut cluster = Cluster::start(Setup { args: &["--lease-duration=15s"], ..Setup::default() }).await?;
    let epoch = async |cluster: &Cluster| {
        let lease = cluster.get("coordination.k8s.io/v1/leases", "berth-system/berth").await?;
        Ok::<u64, anyhow::Error>(
            lease["metadata"]["annotations"]["berth.dev/epoch"].as_str().context("no epoch")?.parse()?,
        )
    };
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("a", "edge", &["8000"])]).await?;
    let granted = cluster.ready("service-a").await?;
    cluster.kill_berth().await?;
    copy_volume(&cluster.data_dir(), &cluster.dir.path().join("clone/controller"))?;
    cluster.start_berth().await?;
    assert_eq!(cluster.berth().process().log().matches("waiting for the Lease").count(), 0);
    assert_eq!(epoch(&cluster).await?, 2);

    let clone = cluster.spawn_berth("clone")?;
    wait_for("the clone to wait", async || Ok(ensure!(clone.process().log().contains("waiting for the Lease"))))
        .await?;
    cluster.apply([service("b", "edge", &["8000"])]).await?;
    cluster.ready_on("service-b", &[8001]).await?;
    assert_eq!(epoch(&cluster).await?, 2);

    // The holder is paused while a failing call waits to be retried.
    let is_failing = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(true));
    let failing = is_failing.clone();
    cluster
        .driver
        .react(move |_, _| failing.load(std::sync::atomic::Ordering::SeqCst).then(|| Reaction::fail("not now")));
    cluster.apply([service("c", "edge", &["8000"])]).await?;
    cluster.shows("portclaims", "service-c", "DriverFailing", "not now").await?;
    let paused = cluster.berth.replace(clone).unwrap();
    paused.process().signal(Signal::SIGSTOP)?;
    is_failing.store(false, std::sync::atomic::Ordering::SeqCst);
    cluster.berth().wait_ready().await?;
    cluster.ready_on("service-c", &[8002]).await?;
    cluster.settled().await?;
    cluster.driver.take_mutations();
    paused.process().signal(Signal::SIGCONT)?;
    assert!(!paused.process().wait().await.success());
    assert!(paused.process().log().contains("another Berth has taken the Lease"));
    assert_eq!((cluster.driver.take_mutations().len(), cluster.driver.made().len()), (0, 4));

    // SIGTERM is quick with a call hanging, and hands the Lease over. The first volume is now behind.
    cluster.driver.react_to("createLoadBalancer", Reaction::Hang);
    cluster.apply([service("d", "edge", &["8000"])]).await?;
    wait_for("the call", async || Ok(ensure!(!cluster.driver.requests("createLoadBalancer").is_empty()))).await?;
    let started = Instant::now();
    assert!(
        cluster.berth.take().unwrap().process().terminate().await?.success()
            && started.elapsed() < Duration::from_secs(10)
    );
    cluster.driver.heal();
    cluster.start_berth().await?;
    assert_eq!(cluster.berth().process().log().matches("waiting for the Lease").count(), 0);
    cluster.event("edge", "Recovered", "the log is stale").await?;
    cluster.ready_on("service-d", &[8003]).await?;
    assert_eq!(
        (cluster.ready("service-a").await?, cluster.driver.made().len(), epoch(&cluster).await?),
        (granted, 5, 4)
    );
    cluster.finish().await
}
