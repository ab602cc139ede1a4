//! No pool grants a port that its driver's machine, or a node, uses.

use axum::http::StatusCode;

use crate::support::manifests::*;
use crate::support::*;

const NODE: &str = "203.0.113.7";

#[apply(on_the_rig)]
async fn a_new_pool_grants_nothing_until_its_driver_has_answered() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    cluster.driver.reserve(Err(StatusCode::SERVICE_UNAVAILABLE));
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("ssh", "edge", &["22"])]).await?;
    cluster.shows("portclaims", "service-ssh", "DriverFailing", "which ones are reserved").await?;
    cluster.shows("balancerpools", "edge", "DriverFailing", "HTTP 503").await?;
    cluster.kill_berth().await?;
    cluster.start_berth().await?;
    cluster.settled().await?;
    assert_eq!(cluster.driver.made(), []);

    cluster.driver.reserve(Ok("22"));
    cluster.ready_on("service-ssh", &[23]).await?;
    cluster.when("balancerpools", "edge", |pool| condition(pool, "Ready")["status"] == "True").await?;

    // What it once said holds through its failure and a restart.
    cluster.driver.reserve(Err(StatusCode::SERVICE_UNAVAILABLE));
    cluster.kill_berth().await?;
    cluster.start_berth().await?;
    cluster.apply([service("second", "edge", &["22"])]).await?;
    cluster.ready_on("service-second", &[24]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_pool_that_names_another_driver_keeps_its_ports_and_waits_for_that_one() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("old", "edge", &["8000"])]).await?;
    let before = cluster.ready_on("service-old", &[8000]).await?;

    let next = TestDriver::in_memory().await;
    next.reserve(Err(StatusCode::INTERNAL_SERVER_ERROR));
    cluster.patch("balancerpools", "edge", json!({"spec": {"driver": {"webhook": {"url": next.url}}}})).await?;
    cluster.shows("balancerpools", "edge", "DriverFailing", "HTTP 500").await?;
    cluster.apply([service("ssh", "edge", &["22"])]).await?;
    cluster.shows("portclaims", "service-ssh", "DriverFailing", "HTTP 500").await?;
    cluster.settled().await?;
    assert_eq!(Vec::from_iter(cluster.driver.listeners().into_keys()), [8000]);
    assert_eq!(cluster.get("portclaims", "service-old").await?["status"]["endpoints"], json!(before));

    next.reserve(Ok("22,8000"));
    cluster.ready_on("service-ssh", &[23]).await?;
    assert_eq!(cluster.ready("service-old").await?, before);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_driver_without_the_call_has_answered_and_is_asked_again() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.driver.reserve(Err(StatusCode::OK));
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("ssh", "edge", &["22"])]).await?;
    cluster.ready_on("service-ssh", &[22]).await?;
    cluster.driver.reserve(Ok("7000"));
    cluster.tells(&["history"], "cannot serve 7000").await?;
    cluster.finish().await
}

fn static_pool(name: &str, address: &str) -> Value {
    let driver = json!({"webhook": null, "service": {"provider": "static", "addresses": [address]}});
    pool(name, "", json!({"driver": driver, "create": {"max": 1}}))
}

fn with_host_port(name: &str, port: u16) -> Value {
    let mut pod = pod(name, name, &["9000"]);
    pod["spec"]["containers"][0]["ports"][0]["hostPort"] = json!(port);
    pod
}

#[apply(on_the_rig)]
async fn a_pool_at_a_nodes_address_grants_none_of_the_nodes_ports() -> Result<()> {
    let cluster = Cluster::start(Setup { without_kubelet: true, ..Setup::default() }).await?;
    cluster.apply([static_pool("edge", NODE), static_pool("apart", "203.0.113.8")]).await?;
    cluster.apply([service("early", "edge", &["179"])]).await?;
    let early = cluster.ready_on("service-early", &[179]).await?;

    cluster.apply([json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-1"}})]).await?;
    let status = json!({"addresses": [{"type": "ExternalIP", "address": NODE}]});
    cluster.patch("nodes", "/node-1/status", json!({"status": status})).await?;
    cluster.run(with_host_port("agent", 8125), "198.18.0.1").await?;
    cluster.apply([with_host_port("elsewhere", 8200).with(json!({"spec": {"nodeName": "node-2"}}))]).await?;
    cluster.settled().await?;

    let ports = ["22", "6443", "8125", "8200", "10250", "30080"];
    cluster.apply([service("near", "edge", &ports), service("far", "apart", &ports)]).await?;
    cluster.ready_on("service-near", &[23, 6444, 8126, 8200, 10251, 32768]).await?;
    cluster.ready_on("service-far", &[22, 6443, 8125, 8200, 10250, 30080]).await?;
    assert_eq!(cluster.ready("service-early").await?, early);

    // The balancer keeps the node's address, whatever the pool lists.
    cluster.apply([static_pool("edge", "203.0.113.9")]).await?;
    cluster.settled().await?;
    let exact = |name, port| service(name, "edge", &[port]).with(annotated(json!({"berth.dev/exact-ports": "true"})));
    cluster.apply([exact("ssh", "22"), exact("statsd", "8125")]).await?;
    cluster.shows("portclaims", "service-statsd", "PortNotAllowed", "8125").await?;
    cluster.end_pod("agent").await?;
    cluster.ready_on("service-statsd", &[8125]).await?;
    cluster.shows("portclaims", "service-ssh", "PortNotAllowed", "22").await?;
    cluster.finish().await
}
