//! The node agent. In each test `node-2` has kube-proxy in iptables mode, and the others in nftables mode.

mod clients;
mod faults;
mod postgres;
mod strangers;
mod switching;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use berth_sandbox::nodes::addresses::CLIENT;
use berth_sandbox::nodes::{Answer, Node, ProxyMode, Traffic};
use futures::future::try_join_all;
use tokio::time::timeout;

use super::*;
use crate::support::manifests::service;

const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
const PORTS: &[&str] = &["7777", "7777/UDP"];
const EVERYONE: &str = "0.0.0.0/0";
/// It has no address of the outside client's, a node's or a pod's.
const ELSEWHERE: &str = "198.51.100.0/24";

/// Runs `test` with the agent installed with these values of the chart, and a pool `shared` that has node ports.
fn with_agents(values: &[&str], test: impl AsyncFnOnce(&Rig) -> Result<()>) -> Result<()> {
    on_nodes(async |rig| {
        let second = rig.cluster.node("node-2")?;
        tokio::try_join!(rig.install_with_agent(values), rig.cluster.set_proxy_mode(second, ProxyMode::Iptables))?;
        add_pool(rig, "shared", "IPv4", json!({"driver": {"service": {"agent": true, "nodePorts": true}}})).await?;
        test(rig).await?;
        rig.cluster.run("ip", &["route", "flush", "proto", ROUTED_BY_TEST], "").await?;
        rig.cluster.run("ip", &["-6", "route", "flush", "proto", ROUTED_BY_TEST], "").await?;
        rig.cluster.set_proxy_mode(second, ProxyMode::Nftables).await
    })
}

const ROUTED_BY_TEST: &str = "99";

/// Has the outside client reach the endpoint's address through this node, whoever announces it.
async fn enter_by(rig: &Rig, endpoint: &Endpoint, node: &str) -> Result<()> {
    let node = rig.cluster.node(node)?;
    let via: IpAddr = if endpoint.address.contains(':') { node.address_v6().into() } else { node.address().into() };
    let route = ["route", "replace", &endpoint.address, "via", &via.to_string(), "proto", ROUTED_BY_TEST];
    rig.cluster.run("ip", &route, "").await.map(drop)
}

fn listing(name: &str, list: &str) -> Value {
    service(name, "shared", PORTS).with(annotated(json!({"berth.dev/source-ranges": list})))
}

fn on(node: &str, pod: Value) -> Value {
    pod.with(json!({"spec": {"nodeName": node}}))
}

/// Gives a team a pod `db` on a node, and a Service with a list. Returns the endpoints for TCP and UDP.
async fn team(rig: &Rig, team: &str, node: &str, list: &str) -> Result<Vec<Endpoint>> {
    let name = format!("{team}/db");
    rig.tenant(team).await?;
    rig.apply([on(node, samples::pod(&name, "db", PORTS)), listing(&name, list)]).await?;
    rig.ready_pods(team, 1).await?;
    serving(rig, &format!("{team}/service-db")).await
}

/// Waits until a claim has nothing to complain of.
async fn serving(rig: &Rig, claim: &str) -> Result<Vec<Endpoint>> {
    let endpoints = rig.ready(claim).await?;
    rig.when("portclaims", claim, |claim| claim["status"]["conditions"][1].is_null()).await.map(|_| endpoints)
}

/// Opens a flow to each endpoint, once `pod` answers there.
async fn connect(rig: &Rig, endpoints: &[Endpoint], pod: &str) -> Result<Vec<Traffic>> {
    let open = async |endpoint| {
        rig.answers(endpoint, pod).await?;
        rig.outside.flow(protocol(endpoint), socket_address(endpoint)).await
    };
    try_join_all(endpoints.iter().map(open)).await
}

async fn ensure_undisturbed(flows: Vec<Traffic>) -> Result<()> {
    try_join_all(flows.iter().map(|flow| flow.wait_for_answers(100))).await?;
    for tally in try_join_all(flows.into_iter().map(Traffic::stop)).await? {
        eprintln!("{tally}");
        tally.ensure_lossless()?;
        ensure!((tally.peers.len(), tally.pods.len()) == (1, 1), "{tally} from {:?}", tally.peers);
    }
    Ok(())
}

async fn ensure_only_answered_by(pod: &str, traffic: Vec<Traffic>) -> Result<()> {
    for tally in try_join_all(traffic.into_iter().map(Traffic::stop)).await? {
        eprintln!("{tally}");
        ensure!(tally.pods.keys().eq([pod]), "{tally}");
    }
    Ok(())
}

/// An open port answers within milliseconds.
async fn ensure_silent(rig: &Rig, protocol: Protocol, address: SocketAddr) -> Result<()> {
    match timeout(Duration::from_secs(2), rig.outside.ask(protocol, address)).await {
        Ok(Ok(answer)) => bail!("{} answered at {address}", answer.pod),
        _ => Ok(()),
    }
}

async fn ask_from_pod(rig: &Rig, pod: &str, address: SocketAddr) -> Result<Answer> {
    let (namespace, name) = pod.split_once('/').unwrap();
    rig.cluster
        .kubectl(&["exec", "-n", namespace, name, "--", "sample", "ask", &address.to_string()], "")
        .await?
        .parse()
}

async fn ask_from_node(node: &Node, address: SocketAddr) -> Result<Answer> {
    let ask = format!("exec 3<>/dev/tcp/{}/{}; echo who >&3; head -1 <&3", address.ip(), address.port());
    node.run("timeout", &["5", "bash", "-c", &ask]).await?.parse()
}

/// The endpoint's port at its Service's cluster IP, and at each node.
async fn other_doors(rig: &Rig, endpoint: &Endpoint) -> Result<(SocketAddr, Vec<SocketAddr>)> {
    let spec = rig.get("services", &format!("{NAMESPACE}/{}", endpoint.balancer)).await?["spec"].take();
    let is_it = |port: &&Value| port["port"] == endpoint.external_port && port["protocol"] == endpoint.protocol;
    let node_port = spec["ports"].as_array().unwrap().iter().find(is_it).unwrap()["nodePort"].as_u64().unwrap() as u16;
    let cluster_ip: IpAddr = spec["clusterIP"].as_str().unwrap().parse()?;
    let node_ports = rig.cluster.nodes().iter().map(|node| match cluster_ip {
        IpAddr::V4(_) => SocketAddr::from((node.address(), node_port)),
        IpAddr::V6(_) => SocketAddr::from((node.address_v6(), node_port)),
    });
    Ok((SocketAddr::new(cluster_ip, endpoint.external_port), node_ports.collect()))
}

/// The ready pod of a node's agent.
async fn agent_on(rig: &Rig, node: &str) -> Result<Value> {
    wait_for(&format!("the agent of {node}"), async || {
        let is_it = |pod: &Value| pod["metadata"]["namespace"] == AGENT_NAMESPACE && pod["spec"]["nodeName"] == node;
        let pod = rig.list("pods").await?.into_iter().find(is_it).context("it has no pod")?;
        ensure!(condition(&pod, "Ready")["status"] == "True", "it is {}", pod["status"]);
        Ok(pod)
    })
    .await
}

fn container_of(pod: &Value) -> &str {
    pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap()
}

/// Kills the agent in this pod, and waits until the next is ready.
async fn restart_agent(rig: &Rig, killed: &Value) -> Result<()> {
    let node = killed["spec"]["nodeName"].as_str().unwrap();
    rig.cluster.node(node)?.kill_container(container_of(killed)).await?;
    wait_for("a new agent", async || Ok(ensure!(container_of(&agent_on(rig, node).await?) != container_of(killed))))
        .await
}

/// Changes the nodes' agents, and waits until each has been replaced.
async fn patch_agents(rig: &Rig, template: Value) -> Result<()> {
    let name = format!("{AGENT_NAMESPACE}/berth-agent");
    rig.patch("apps/v1/daemonsets", &name, json!({"spec": {"template": template}})).await?;
    rig.rolled_out(AGENT_NAMESPACE, "daemonset/berth-agent").await
}
