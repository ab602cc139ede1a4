//! The records of a whole controller say what happened, and why.

use std::collections::BTreeSet;

use axum::http::StatusCode;

use crate::support::manifests::{With, annotated, claim, object, plain_service, pod, pool, service};
use crate::support::*;

#[apply(on_the_rig)]
async fn a_past_moment_has_the_problems_that_it_had() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({}))]).await?;
    cluster.apply([service("lost", "nowhere", &["80"]), service("empty", "edge", &["80"])]).await?;
    for object in ["service/default/lost", "service/default/empty"] {
        cluster.tells(&["history", "--object", object, "-o", "json"], "problem-began").await?;
    }
    let then = cluster.metric("berth_log_sequence").await?.to_string();

    cluster.delete("services", "lost").await?;
    cluster.run(pod("empty-1", "empty", &["80"]), "198.18.0.1").await?;
    for object in ["service/default/lost", "service/default/empty"] {
        cluster.tells(&["history", "--object", object, "-o", "json"], "problem-ended").await?;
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
    cluster.tells(&["who", &socket], "service/default/green").await?;
    let past = cluster.ask(&["who", &socket, "--at", &then]).await?;
    assert!(past.contains("service/default/blue") && !past.contains("green"), "{past}");
    let period = cluster.ask(&["who", &socket, "--since", "1"]).await?;
    assert!(period.contains("service/default/blue") && period.contains("service/default/green"), "{period}");
    cluster.tells(&["history", "--port", &socket], "until its target was no longer service/default/blue").await?;

    // The backends follow the target even if the rest of the edit cannot be had.
    cluster.patch("portclaims", "front", json!({"spec": {"pool": "nowhere", "target": {"name": "blue"}}})).await?;
    cluster.tells(&["who", &socket], "Target:    service/default/blue").await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_drain_and_a_wider_allow_list_are_named() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let ranges = |ranges: &str| annotated(json!({"service.beta.kubernetes.io/load-balancer-source-ranges": ranges}));
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("web", "edge", &["80"])]).await?;
    cluster.ready("service-web").await?;
    let why = ["why", "service/default/web"];

    // As `berth drain` does it.
    let path = "/apis/berth.dev/v1alpha1/balancers/edge-1?fieldManager=berth-drain";
    cluster.request("PATCH", path, "application/merge-patch+json", &json!({"spec": {"drain": true}})).await?;
    let story = cluster.tells(&why, "finished moving off edge-1").await?;
    assert!(story.contains("which is being drained (balancer/edge-1 was changed by berth-drain)"), "{story}");

    cluster.patch("services", "web", ranges("10.0.0.0/24")).await?;
    cluster.tells(&why, "changes from everyone to 10.0.0.0/24").await?;
    cluster.patch("services", "web", ranges("10.0.0.0/8")).await?;
    cluster.tells(&why, "changes from 10.0.0.0/24 to 10.0.0.0/8").await?;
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
    let story = cluster.tells(&["why", "service/default/both"], "the number that its pools agreed on").await?;
    assert!(story.contains("in pool west, ") && story.contains("service/default/first"), "{story}");

    cluster.ready("service-both").await?;
    cluster.apply([service("late", "east,west", &["9000"])]).await?;
    let story = cluster.tells(&["why", "service/default/late"], "pool west cannot take service/default/late").await?;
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
    cluster.tells(&["why", "service/default/web"], "had stopped renewing the Lease").await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn reserved_ports_are_the_drivers_and_outlast_its_failure() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.driver.reserve(Ok("7000"));
    cluster.apply([pool("edge", &cluster.driver.url, json!({"ports": {"blocked": [8000]}}))]).await?;
    cluster.tells(&["history"], "the driver of pool edge cannot serve 7000").await?;

    cluster.driver.reserve(Err(StatusCode::INTERNAL_SERVER_ERROR));
    cluster.patch("balancerpools", "edge", json!({"spec": {"ports": {"blocked": null}}})).await?;
    cluster.settled().await?;
    cluster.apply([service("web", "edge", &["8000"]), service("game", "edge", &["7000"])]).await?;
    assert_eq!(cluster.ready("service-web").await?[0].external_port, 8000);
    assert_eq!(cluster.ready("service-game").await?[0].external_port, 7001);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_noisy_namespace_leaves_another_its_records() -> Result<()> {
    let cluster = Cluster::start(Setup { args: &["--retain-size=1MiB"], ..Setup::default() }).await?;
    cluster
        .apply([object("v1", "Namespace", "quiet", Value::Null).with(json!({"metadata": {"namespace": null}}))])
        .await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("quiet/web", "edge", &["80"])]).await?;
    let quiet = ["history", "--object", "service/quiet/web"];
    let before = cluster.tells(&quiet, "NoPodsMatch").await?;

    let ports: Vec<_> = (8000..8010).map(|port| port.to_string()).collect();
    cluster.apply([service("noisy", "edge", &ports.iter().map(String::as_str).collect::<Vec<_>>())]).await?;
    cluster.apply_many((0..20).map(|number| pod(&format!("noisy-{number}"), "noisy", &[]))).await?;
    for app in ["none", "noisy"].into_iter().cycle().take(24) {
        cluster.patch("services", "noisy", json!({"spec": {"selector": {"app": app}}})).await?;
        cluster.settled().await?;
    }
    wait_for("a pruning", async || Ok(ensure!(cluster.metric("berth_log_cut_by_size").await? == 1.0))).await?;
    let after = cluster.ask(&quiet).await?;
    assert!(before.lines().all(|line| after.contains(line.rsplit("  ").next().unwrap())), "{before}\n{after}");
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_joint_claims_failure_names_the_balancer_that_fails() -> Result<()> {
    let (cluster, other) = (Cluster::plain().await?, TestDriver::in_memory().await);
    other.react(|hook, request| {
        let is_listener = hook == "createLoadBalancer" && request["lbSpec"]["listenerPort"].is_string();
        is_listener.then(|| Reaction::fail("no quota"))
    });
    cluster.apply([pool("east", &cluster.driver.url, json!({})), pool("west", &other.url, json!({}))]).await?;
    cluster.apply([service("both", "east,west", &["7000"])]).await?;
    cluster.shows("portclaims", "service-both", "DriverFailing", "no quota").await?;
    let state: Value = serde_json::from_str(&cluster.ask(&["state", "-o", "json"]).await?)?;
    let failing = items(&state["problems"]).filter(|problem| problem["message"].to_string().contains("no quota"));
    let named: BTreeSet<_> = failing.map(|problem| problem["balancer"].as_str()).collect();
    assert_eq!(named, [Some("west-1")].into(), "{state}");
    other.heal();
    cluster.ready("service-both").await?;
    cluster.finish().await
}
