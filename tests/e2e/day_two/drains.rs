//! A drain can be previewed, says what it waits for, and tells each tenant.

use super::*;
use crate::support::gateway::{GATEWAYS, class, gateway, listener};

async fn start(more: Value) -> Result<Cluster> {
    let mut cluster = Cluster::start(Setup { without_kubelet: true, without_berth: true, ..Setup::default() }).await?;
    cluster.args.retain(|flag| !flag.starts_with("--move-grace"));
    cluster.start_berth().await?;
    cluster.apply([pool("edge", &cluster.driver.url, more)]).await?;
    Ok(cluster)
}

/// Waits until the balancer's condition and `why` both say that the claim waits for this.
async fn waits(cluster: &Cluster, claim: &str, what: &str) -> Result<()> {
    let phrase = format!("{claim} waits for {what}");
    let says = |it: &Value| condition(it, "Draining")["message"].as_str().is_some_and(|all| all.contains(&phrase));
    cluster.when("balancers", "edge-1", says).await?;
    let why = cluster.tells(&["why", "balancer/edge-1"], &format!("{claim} on edge-1 waits for {what}")).await?;
    Ok(ensure!(!why.contains("waits for nothing"), "{why}"))
}

async fn moving_events(cluster: &Cluster) -> Result<Vec<String>> {
    let events = cluster.list("events").await?.into_iter().filter(|event| event["reason"] == "EndpointsMoving");
    let object = |event: Value| format!("{}/{}", event["involvedObject"]["kind"], event["involvedObject"]["name"]);
    let mut objects: Vec<_> = events.map(|event| object(event).replace('"', "")).collect();
    objects.sort();
    Ok(objects)
}

#[apply(on_the_rig)]
async fn a_drain_does_what_its_preview_said_and_tells_each_tenant_once() -> Result<()> {
    let mut cluster = start(json!({})).await?;
    cluster.plane.create_namespace("shop").await?;
    cluster.apply([service("shop/db", "edge", &["5432"]), plain_service("web", &["80"])]).await?;
    cluster.apply([claim("front", "edge", "web", json!({}))]).await?;
    cluster
        .run(pod("arena", "arena", &["7777/UDP"]).with(annotated(json!({"berth.dev/pool": "edge"}))), "10.0.0.1")
        .await?;
    let old = cluster.all_ready(3).await?["front"][0].address.clone();
    cluster.settled().await?;

    let head = cluster.metric("berth_log_sequence").await?;
    let preview = cluster.ask(&["drain", "edge-1", "--dry-run"]).await?;
    let preview = preview.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    for line in [
        "would move 3 of 3 claims at once. Nothing was changed.\nThe pool would create edge-2.".to_owned(),
        format!("service/shop/db {old}:5432/TCP 5432/TCP edge-2 the grace to pass"),
        format!("pod/default/arena {old}:7777/UDP 7777/UDP edge-2 the pod to end"),
    ] {
        assert!(preview.contains(&line), "{preview}");
    }
    cluster.settled().await?;
    assert_eq!(cluster.metric("berth_log_sequence").await?, head);
    assert!(cluster.ask(&["drain", "edge-9", "--dry-run"]).await.unwrap_err().to_string().contains("no pool has"));

    cluster.patch("balancers", "edge-1", json!({"spec": {"drain": true}})).await?;
    waits(&cluster, "pod/default/arena", "the pod to end").await?;
    let new = cluster.get("balancers", "edge-2").await?["status"]["address"].as_str().context("no address")?.to_owned();
    for (object, port) in [("db", "5432/TCP"), ("front", "80/TCP"), ("web", "80/TCP"), ("arena", "7777/UDP")] {
        cluster.event(object, "EndpointsMoving", &format!("from {old}:{port} to {new}:{port}")).await?;
    }
    cluster.start_berth().await?;
    cluster.patch("balancers", "edge-1", annotated(json!({"berth.dev/move-grace": "0"}))).await?;
    cluster.when("balancers", "edge-1", |it| it["status"]["used"] == 0 && condition(it, "Draining").is_null()).await?;
    assert_eq!(moving_events(&cluster).await?, ["Pod/arena", "PortClaim/front", "Service/db", "Service/web"]);
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn a_gateway_is_told_too_even_without_a_grace() -> Result<()> {
    let cluster =
        Cluster::start(Setup { apis: &["pools", "gateway"], args: &["--move-grace=0"], ..Setup::default() }).await?;
    cluster
        .apply([
            pool("edge", &cluster.driver.url, json!({})),
            class("berth", "edge"),
            gateway("door", [listener("80")]),
        ])
        .await?;
    let door = cluster.when(GATEWAYS, "door", |door| condition(door, "Programmed")["status"] == "True").await?;
    let old = door["status"]["addresses"][0]["value"].as_str().context("no address")?;

    cluster.patch("balancers", "edge-1", json!({"spec": {"drain": true}})).await?;
    cluster.when("balancers", "edge-1", |it| it["status"]["used"] == 0).await?;
    cluster.event("door", "EndpointsMoving", &format!("from {old}:80/TCP to ")).await?;
    let events = cluster.list("events").await?;
    assert!(events.iter().any(|event| event["involvedObject"]["uid"] == door["metadata"]["uid"]), "{events:?}");
    assert_eq!(moving_events(&cluster).await?, ["Gateway/door"]);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_drain_says_what_each_claim_waits_for() -> Result<()> {
    let cluster = start(json!({"create": {"max": 1}})).await?;
    cluster.apply([service("free", "edge", &["80"])]).await?;
    let address = cluster.ready("service-free").await?.remove(0).address;
    cluster.apply([service("pinned", "edge", &["81"]).with(annotated(json!({"berth.dev/address": address})))]).await?;
    cluster.install_agones().await?;
    let server = pod("match", "match", &["7777/UDP"]).with(annotated(json!({"berth.dev/pool": "edge"})));
    cluster.run(cluster.game_server(server).await?, "10.0.0.1").await?;
    cluster.patch(GAME_SERVERS, "match", json!({"status": {"state": "Allocated"}})).await?;
    cluster.all_ready(3).await?;
    cluster.when(GAME_SERVERS, "match", |server| server["metadata"]["labels"]["berth.dev/ready"] == "true").await?;
    cluster.tells(&["drain", "edge-1", "--dry-run"], "would move 0 of 3 claims").await?;

    cluster.patch("balancers", "edge-1", json!({"spec": {"drain": true}})).await?;
    waits(&cluster, "service/default/free", "a place on another balancer: no balancer has room").await?;
    waits(&cluster, "service/default/pinned", &format!("the owner to stop asking for the address {address}")).await?;
    waits(&cluster, "pod/default/match", "the game server's match").await?;

    cluster.driver.react_to("createLoadBalancer", Reaction::fail("not yet"));
    cluster.patch("balancerpools", "edge", json!({"spec": {"create": {"max": 2}}})).await?;
    waits(&cluster, "service/default/free", "the new ports on edge-2 to work").await?;
    cluster.driver.heal();
    waits(&cluster, "service/default/free", "the grace to pass").await?;
    cluster.finish().await
}

#[tokio::test]
async fn the_command_names_the_address_that_it_waits_for_and_not_the_pools_size() -> Result<()> {
    let cluster = with_pool(json!({})).await?;
    cluster.apply([service("free", "edge", &["80"])]).await?;
    let address = cluster.ready("service-free").await?.remove(0).address;
    cluster.apply([service("pinned", "edge", &["81"]).with(annotated(json!({"berth.dev/address": address})))]).await?;
    cluster.all_ready(2).await?;
    cluster.patch("balancers", "edge-1", json!({"spec": {"drain": true}})).await?;
    cluster
        .when("balancers", "edge-1", |it| it["status"]["used"] == 1 && condition(it, "Draining").is_object())
        .await?;

    let said = cluster.operate(&["drain", "edge-1", "--timeout", "0"]).await.unwrap_err().to_string();
    let wait =
        format!("claims moved; service/default/pinned waits for the owner to stop asking for the address {address}");
    assert!(said.contains(&wait) && !said.contains("create.max"), "{said}");
    cluster.finish().await
}
