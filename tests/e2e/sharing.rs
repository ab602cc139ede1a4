//! Tenants, other tools and people on the same balancer.

use crate::support::manifests::*;
use crate::support::*;

#[tokio::test]
async fn foreign_listeners_and_backends_stay_and_what_was_removed_by_hand_returns() -> Result<()> {
    let cluster = Cluster::start(Setup { nginx: true, args: &["--drift-interval=500ms"], ..Setup::default() }).await?;
    let (address, owner) = (cluster.subnet.balancer(1).to_string(), cluster.id().await?);
    let listen = |port: &str, owner: &Value| json!({"recordID": port, "owner": owner, "lbSpec": {"id": address, "listenerPort": port, "listenerProtocol": "TCP"}});
    cluster.driver.by_hand("createLoadBalancer", listen("8000", &json!("somebody"))).await;
    let adopted = json!({"create": null, "existing": [{"id": address}]});
    cluster
        .apply([
            pool("edge", &cluster.driver.url, adopted),
            service("web", "edge", &["8000"]),
            pod("web-1", "web", &["8000"]),
        ])
        .await?;
    cluster
        .apply([service("exact", "edge", &["8000"]).with(annotated(json!({"berth.dev/exact-ports": "true"})))])
        .await?;
    let endpoint = cluster.ready_on("service-web", &[8001]).await?.remove(0);
    cluster.shows("portclaims", "service-exact", "PortTaken", "a listener that Berth did not make").await?;
    cluster.answers(&endpoint, "web-1").await?;

    let ours = async || cluster.nginx_listeners().await?.remove(&format!("{address}:8001/TCP")).context("it is gone");
    let backend = |listener: &Value, address: &Value| json!({"owner": owner, "lbInfo": listener["lbInfo"], "backendAddr": address});
    let listener = ours().await?;
    cluster.driver.by_hand("deregisterBackend", backend(&listener, &listener["backends"][0])).await;
    cluster.answers(&endpoint, "web-1").await?;
    cluster.driver.by_hand("deleteLoadBalancer", backend(&listener, &Value::Null)).await;
    cluster.answers(&endpoint, "web-1").await?;
    cluster.driver.by_hand("createLoadBalancer", listen("9000", &owner)).await;
    cluster.event("edge-1", "OrphanedListeners", "9000/TCP").await?;

    cluster.driver.by_hand("ensureBackend", backend(&ours().await?, &json!("127.0.0.1:9"))).await;
    cluster.delete("pods", "web-1").await?;
    wait_for("only the foreign backend", async || Ok(ensure!(ours().await?["backends"] == json!(["127.0.0.1:9"]))))
        .await?;
    cluster.delete("services", "web").await?;
    wait_for("only the foreign listeners", async || {
        Ok(ensure!(cluster.nginx_listeners().await?.values().map(|listener| &listener["port"]).eq(&[8000, 9000])))
    })
    .await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn one_tenant_never_disturbs_forty_others() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({"reclaimPolicy": "Delete", "portCooldown": "0"}))]).await?;
    cluster
        .apply_many((0..41).map(|index| service(&format!("s{index}"), "edge", &[&format!("{}", 8000 + index)])))
        .await?;
    let before = cluster.all_ready(41).await?;
    cluster.settled().await?;
    cluster.driver.take_mutations();

    cluster
        .apply([
            service("s0", "edge", &["8000", "9000/SCTP"]),
            service("s1", "typo", &["8001"]),
            service("b", "edge", &["8050"]),
        ])
        .await?;
    cluster.shows("portclaims", "service-s0", "UnsupportedProtocol", "SCTP").await?;
    cluster.shows("portclaims", "service-s1", "UnknownPool", "typo").await?;
    cluster.ready("service-b").await?;
    cluster.delete("services", "s40").await?;
    cluster.when("balancers", "edge-1", |balancer| balancer["status"]["used"] == 41).await?;
    let port = |request: &Value| {
        request["lbSpec"]["listenerPort"].as_str().or(request["lbInfo"]["listenerPort"].as_str()).map(str::to_owned)
    };
    wait_for("the deletion", async || Ok(ensure!(!cluster.driver.listeners().contains_key(&8040)))).await?;
    let touched: Vec<_> =
        cluster.driver.take_mutations().iter().map(|call| port(&call.request).unwrap_or_default()).collect();
    assert_eq!(touched, ["8050", "8040"]);

    // The broken ones keep their ports, and follow their pods like the rest.
    for index in [0, 1, 2, 39] {
        let name = format!("s{index}");
        cluster.apply([pod(&name, &name, &[])]).await?;
        cluster.backends(8000 + index, &[format!("{}:{}", cluster.pod_ip(&name).await?, 8000 + index)]).await?;
        let claim = cluster.get("portclaims", &format!("service-{name}")).await?;
        assert_eq!(claim["status"]["endpoints"], json!(before[&format!("service-{name}")]));
    }
    cluster.finish().await
}

#[tokio::test]
async fn a_namespace_goes_although_its_clean_up_fails() -> Result<()> {
    let cluster = Cluster::start(Setup { controllers: true, ..Setup::default() }).await?;
    cluster.plane.create_namespace("team").await?;
    let spec = json!({"create": {"max": 1}, "portCooldown": "0"});
    cluster.apply([pool("edge", &cluster.driver.url, spec), service("team/web", "edge", &["8000", "9000"])]).await?;
    cluster.ready("team/service-web").await?;
    cluster.driver.react_to("deleteLoadBalancer", Reaction::fail("the cloud says no"));
    cluster.delete("namespaces", "team").await?;
    cluster.gone("namespaces", "team").await?;
    cluster.shows("balancerpools", "edge", "DriverFailing", "the cloud says no").await?;

    let exact = |name, port| service(name, "edge", &[port]).with(annotated(json!({"berth.dev/exact-ports": "true"})));
    cluster.apply([exact("a", "8000"), exact("b", "9000")]).await?;
    cluster.shows("portclaims", "service-a", "PortTaken", "an object of another namespace").await?;
    cluster.operate(&["abandon", "edge-1", "--port", "8000"]).await?;
    cluster.ready_on("service-a", &[8000]).await?;
    assert!(cluster.ask(&["history", "--port", "8000"]).await?.contains("abandon"));
    cluster.shows("portclaims", "service-b", "PortTaken", "an object of another namespace").await?;
    cluster.driver.heal();
    cluster.ready_on("service-b", &[9000]).await?;
    cluster.finish().await
}

#[tokio::test]
async fn nginx_grants_no_port_that_another_program_holds_and_serves_udp_without_a_warning() -> Result<()> {
    let cluster = Cluster::with_nginx().await?;
    let addresses = [1, 2, 3].map(|index| cluster.subnet.balancer(index));
    let _held =
        futures::future::try_join_all(addresses.iter().map(|ip| tokio::net::TcpListener::bind((*ip, 8000)))).await?;
    let edge = pool("edge", &cluster.nginx.as_ref().unwrap().url(), json!({}));
    cluster.apply([service("web", "edge", &["8000"]), service("game", "edge", &["7777/UDP"]), edge]).await?;

    cluster.ready_on("service-web", &[8001]).await?;
    cluster.ready("service-game").await?;
    let [web, game] =
        [cluster.get("portclaims", "service-web").await?, cluster.get("portclaims", "service-game").await?];
    assert_eq!(condition(&web, "FlowsKept"), &Value::Null);
    assert_eq!(condition(&game, "FlowsKept"), &Value::Null);
    cluster.finish().await
}
