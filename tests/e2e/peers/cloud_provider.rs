//! kubernetes/cloud-provider's service controller, with its real Events, retries and finalizer.

use std::time::{Duration, Instant};

use super::churn::{self, Targets};
use super::cloud::Cloud;
use crate::support::manifests::*;
use crate::support::*;

async fn start(pool: Value) -> Result<Cloud> {
    let mut cloud = Cloud::without_provider().await?;
    cloud.start_keeper("cloud-provider", &[]).await?;
    cloud.cluster.apply([json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-1"}})]).await?;
    cloud.apply_pool(json!({}), pool).await?;
    Ok(cloud)
}

/// Returns all the knobs after that.
async fn turn(cloud: &Cloud, knobs: Value) -> Result<Value> {
    Ok(http_client().post(format!("{}/knobs", cloud.url)).json(&knobs).send().await?.json().await?)
}

#[tokio::test]
#[ignore = "run `cargo test-peers`"]
async fn a_seeded_run_ends_with_the_wanted_ports_and_cuts_no_neighbour() -> Result<()> {
    let cloud = start(json!({})).await?;
    let outcome = churn::run(&cloud, Targets::Unseen).await;
    cloud.finish(outcome).await
}

#[tokio::test]
#[ignore = "run `cargo test-peers`"]
async fn a_port_that_makes_it_refuse_the_whole_service_fails_alone() -> Result<()> {
    let cloud = start(json!({})).await?;
    let mut wanted = cloud.serves("first", &["7000"]).await?;
    assert_eq!(cloud.cluster.ready("service-first").await?[0].address, "203.0.113.1");
    turn(&cloud, json!({"refusesUDP": true})).await?;
    cloud.cluster.apply([service("game", "edge", &["7001/UDP"])]).await?;
    wanted.extend(cloud.serves("beside", &["7002"]).await?);
    cloud.cluster.shows("portclaims", "service-game", "DriverFailing", "cannot be made").await?;
    wanted.extend(cloud.serves("late", &["7003"]).await?);
    let outcome = cloud.has_exactly(&wanted).await;
    cloud.finish(outcome).await
}

#[tokio::test]
#[ignore = "run `cargo test-peers`"]
async fn after_a_hundred_quick_changes_a_passing_error_holds_a_port_only_until_its_retries() -> Result<()> {
    let cloud = start(json!({"maxListeners": 200})).await?;
    let cluster = &cloud.cluster;
    cloud.serves("first", &["7000"]).await?;
    for index in 1..=100 {
        cluster.apply([service(&format!("app{index}"), "edge", &[&(7000 + index).to_string()])]).await?;
        // Each fifth waits for a sync, so that the changes do not share a few.
        if index % 5 == 0 {
            let port = format!("edge-1/tcp-{}", 7000 + index);
            wait_for("a sync", async || Ok(ensure!(cloud.ports().await?.contains(&port)))).await?;
        }
    }
    cluster.all_ready(101).await?;
    let events = cluster.list("events").await?;
    let told: u64 =
        events.iter().filter(|it| it["reason"] == "EnsuredLoadBalancer").filter_map(|it| it["count"].as_u64()).sum();
    let syncs = turn(&cloud, json!({"passingErrors": 1})).await?["syncs"].as_u64().unwrap();
    assert!(told < syncs, "it has told of all its {syncs} syncs");

    let asked = Instant::now();
    cloud.serves("late", &["8000"]).await?;
    println!("it told of {told} of {syncs} syncs, and the port after the error took {:?}", asked.elapsed());
    assert_eq!(turn(&cloud, json!({})).await?["passingErrors"], 0);
    assert!(asked.elapsed() < Duration::from_secs(120));
    cloud.cluster.finish().await
}
