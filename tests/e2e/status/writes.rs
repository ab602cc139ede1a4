//! What a truthful status costs.

use std::time::Duration;

use tokio::time::Instant;

use super::{lacks, sound};
use crate::support::manifests::*;
use crate::support::*;

const SERVICES: usize = 40;

#[apply(on_the_rig)]
async fn conditions_add_no_write_to_a_join_to_a_pods_change_or_to_rest() -> Result<()> {
    let (cluster, cloud) = (Cluster::plain().await?, TestDriver::in_memory().await);
    let writes = async |resource: &str| {
        cluster.settled().await?;
        cluster.metric(&format!("berth_api_writes_total{{resource=\"{resource}")).await
    };
    cloud.react_to("describeDriver", Reaction::Reply(json!({"status": "Succ", "durable": true})));
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), pool("cloud", &cloud.url, json!({}))]).await?;
    cluster.settled().await?;
    cluster.apply([service("far", "cloud", &["8000"])]).await?;
    cluster.apply_many((1..SERVICES).map(|index| service(&format!("s{index}"), "edge", &["8000"]))).await?;
    cluster.all_ready(SERVICES).await?;
    lacks(&cluster, "service-s1", "BackendsAvailable", "NoPodsMatch", "").await?;
    let mut statuses = 0;
    for claim in cluster.list("portclaims").await? {
        statuses += usize::from(condition(&claim, "BackendsAvailable")["status"] == "False");
    }
    assert_eq!(statuses, SERVICES);
    // Each claim is made, and gets one status. A slow machine shows some as pending first.
    assert!(writes("portclaims\",outcome=\"done").await? < 3.0 * SERVICES as f64);
    assert_eq!(writes("events").await?, 0.0, "{:?}", cluster.list("events").await?);

    cluster.apply([pod("first", "s1", &[])]).await?;
    sound(&cluster, "service-s1").await?;
    let before = writes("").await?;
    cluster.apply([pod("second", "s1", &[])]).await?;
    let second = format!("{}:{}", cluster.pod_ip("second").await?, 8000);
    let port = cluster.ready("service-s1").await?[0].external_port;
    wait_for("the second pod", async || Ok(ensure!(cluster.driver.listeners()[&port].contains(&second)))).await?;
    cluster.delete("pods", "first").await?;
    cluster.backends(port, &[second]).await?;
    assert_eq!(writes("").await?, before);

    wait_for("the record of each Service without pods", async || {
        let history = cluster.ask(&["history", "-o", "json"]).await?;
        Ok(ensure!(history.matches("problem-began").count() >= SERVICES - 1))
    })
    .await?;
    let head = cluster.metric("berth_log_sequence").await?;
    cluster.driver.take_mutations();
    cloud.take_mutations();
    wait_for("two polls of each driver", async || {
        Ok(ensure!(
            cluster.driver.requests("listLoadBalancer").len() >= 2 && cloud.requests("describeDriver").len() >= 2
        ))
    })
    .await?;
    assert_eq!((writes("").await?, cluster.metric("berth_log_sequence").await?), (before, head));
    assert_eq!((cloud.requests("listLoadBalancer").len(), cluster.driver.take_mutations().len()), (0, 0));
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_new_claim_gives_its_pool_namespace_or_target_time_to_arrive_before_it_warns() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let url = &cluster.driver.url;
    cluster.apply([pool("edge", url, json!({})), pool("private", url, json!({"namespaces": ["other"]}))]).await?;
    cluster.settled().await?;
    let warns_late = async |object: Value, claim: &str, reason: &str| {
        let started = Instant::now();
        cluster.apply([object]).await?;
        cluster.shows("portclaims", claim, reason, "").await?;
        Ok(ensure!(started.elapsed() >= Duration::from_secs(3), "{reason} came after {:?}", started.elapsed()))
    };
    tokio::try_join!(
        warns_late(service("lost", "late", &["8000"]), "service-lost", "UnknownPool"),
        warns_late(service("barred", "private", &["8000"]), "service-barred", "NamespaceNotAllowed"),
        warns_late(claim("early", "edge", "web", json!({})), "early", "TargetNotFound"),
    )?;
    cluster.finish().await
}
