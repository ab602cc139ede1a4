//! The records of a whole controller say what happened, and why.

use crate::support::manifests::{annotated, claim, plain_service, pod, pool, service};
use crate::support::*;

/// Waits until the answer to a command has `text`.
async fn tells(cluster: &Cluster, command: &[&str], text: &str) -> Result<String> {
    wait_for(text, async || {
        let answer = cluster.ask(command).await?;
        ensure!(answer.contains(text), "{answer}");
        Ok(answer)
    })
    .await
}

#[apply(on_the_rig)]
async fn a_past_moment_has_the_problems_that_it_had() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({}))]).await?;
    cluster.apply([service("lost", "nowhere", &["80"]), service("empty", "edge", &["80"])]).await?;
    for object in ["service/default/lost", "service/default/empty"] {
        tells(&cluster, &["history", "--object", object, "-o", "json"], "problem-began").await?;
    }
    let then = cluster.metric("berth_log_sequence").await?.to_string();

    cluster.delete("services", "lost").await?;
    cluster.run(pod("empty-1", "empty", &["80"]), "198.18.0.1").await?;
    for object in ["service/default/lost", "service/default/empty"] {
        tells(&cluster, &["history", "--object", object, "-o", "json"], "problem-ended").await?;
    }
    let past = cluster.ask(&["state", "--at", &then]).await?;
    assert!(past.contains("no BalancerPool named") && past.contains("app=empty"), "{past}");
    let present = cluster.ask(&["state"]).await?;
    assert!(!present.contains("no BalancerPool named") && !present.contains("app=empty"), "{present}");
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_new_target_begins_a_new_tenure() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({}))]).await?;
    cluster.apply([plain_service("blue", &["80"]), plain_service("green", &["80"])]).await?;
    cluster.apply([claim("front", "edge", "blue", json!({"ports": [{"port": 80}]}))]).await?;
    let endpoint = cluster.ready("front").await?.remove(0);
    let socket = format!("{}:{}", endpoint.address, endpoint.external_port);
    let then = cluster.metric("berth_log_sequence").await?.to_string();

    cluster.patch("portclaims", "front", json!({"spec": {"target": {"name": "green"}}})).await?;
    tells(&cluster, &["who", &socket], "service/default/green").await?;
    let past = cluster.ask(&["who", &socket, "--at", &then]).await?;
    assert!(past.contains("service/default/blue") && !past.contains("green"), "{past}");
    let period = cluster.ask(&["who", &socket, "--since", "1"]).await?;
    assert!(period.contains("service/default/blue") && period.contains("service/default/green"), "{period}");
    tells(&cluster, &["history", "--port", &socket], "until its target was no longer service/default/blue").await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_drain_and_a_wider_allow_list_are_named() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let ranges = |ranges: &str| annotated(json!({"service.beta.kubernetes.io/load-balancer-source-ranges": ranges}));
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("web", "edge", &["80"])]).await?;
    cluster.ready("service-web").await?;
    let why = ["why", "service/default/web"];

    cluster.patch("balancers", "edge-1", json!({"spec": {"drain": true}})).await?;
    let story = tells(&cluster, &why, "finished moving off edge-1").await?;
    assert!(story.contains("has to leave edge-1, which is being drained"), "{story}");

    cluster.patch("services", "web", ranges("10.0.0.0/24")).await?;
    tells(&cluster, &why, "changes from everyone to 10.0.0.0/24").await?;
    cluster.patch("services", "web", ranges("10.0.0.0/8")).await?;
    tells(&cluster, &why, "changes from 10.0.0.0/24 to 10.0.0.0/8").await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_joint_claim_is_told_what_stood_in_its_way() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let (url, small) = (&cluster.driver.url, json!({"maxListeners": 2, "create": {"max": 1}}));
    cluster
        .apply([pool("east", url, json!({})), pool("west", url, small), service("first", "west", &["7000"])])
        .await?;
    cluster.ready("service-first").await?;

    cluster.apply([service("both", "east,west", &["7000"])]).await?;
    let story = tells(&cluster, &["why", "service/default/both"], "the number that its pools agreed on").await?;
    assert!(story.contains("in pool west, ") && story.contains("service/default/first"), "{story}");

    cluster.ready("service-both").await?;
    cluster.apply([service("late", "east,west", &["9000"])]).await?;
    let story = tells(&cluster, &["why", "service/default/late"], "pool west cannot take service/default/late").await?;
    assert!(!story.contains("no free port number") && !story.contains("pool east saw no free"), "{story}");
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_start_says_how_the_last_leader_ended() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("web", "edge", &["80"])]).await?;
    cluster.ready("service-web").await?;
    cluster.kill_berth().await?;
    cluster.start_berth().await?;
    tells(&cluster, &["why", "service/default/web"], "had stopped renewing the Lease").await?;
    cluster.finish().await
}
