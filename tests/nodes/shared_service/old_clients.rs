//! Pods come and go on so few IPs that each is soon a stranger's, and their clients never stop sending.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use berth_sandbox::nodes::{ProxyMode, Traffic};
use futures::future::try_join_all;

use super::*;
use crate::support::manifests::service;

/// Each pool's addresses lead to a node whose kube-proxy has the mode that the pool is named after.
const POOLS: &str = "nftables,iptables";
const PORTS: &[&str] = &["7777", "7777/UDP"];
const TENANTS: [&str; 3] = ["red", "green", "blue"];
/// From this long after a pod has gone, no other tenant may answer its clients.
const LIMIT: Duration = Duration::from_secs(3);
/// A flow sends fifty a second, so this many outlast the limit.
const ANSWERS: usize = 200;

/// A pod that is gone, and its clients.
struct Departed {
    pod: String,
    gone: Instant,
    clients: Vec<Traffic>,
}

fn on_first_node(pod: Value) -> Value {
    pod.with(json!({"spec": {"nodeName": "node-1"}}))
}

async fn add_routed_pool(rig: &Rig, name: &str, node: &str, first_address: u8) -> Result<()> {
    let addresses = [routed(first_address), routed(first_address + 1)];
    for address in addresses {
        rig.cluster.route(address.into(), rig.cluster.node(node)?).await?;
    }
    let spec = json!({
        "driver": {"webhook": null, "service": {"provider": "static", "addresses": addresses}},
        "create": {"max": 2}, "reclaimPolicy": "Delete", "ports": {"from": 7000, "to": 7999},
    });
    rig.apply([pool(name, "", spec)]).await
}

/// Opens a flow to each of the claim's ports: TCP and UDP, in both modes.
async fn connect(rig: &Rig, claim: &str, pod: &str) -> Result<Vec<Traffic>> {
    let endpoints = rig.ready(claim).await?;
    assert_eq!(endpoints.len(), 4);
    let open = async |endpoint| {
        rig.answers(endpoint, pod).await?;
        rig.outside.flow(protocol(endpoint), socket_address(endpoint)).await
    };
    try_join_all(endpoints.iter().map(open)).await
}

/// Runs two pods of a tenant, for long enough that earlier clients would reach them. One takes its ports with it
/// when it goes, and the other's stay with its Service.
async fn come_and_go(rig: &Rig, tenant: &str, ips: &mut BTreeSet<String>) -> Result<Vec<Departed>> {
    let [own, shared] = ["arena", "web-1"].map(|name| format!("{tenant}/{name}"));
    let pods = [claiming(&own, POOLS, PORTS), samples::pod(&shared, "web", PORTS)];
    rig.apply(pods.map(on_first_node).into_iter().chain([service(&format!("{tenant}/web"), POOLS, PORTS)])).await?;
    let visit = async |pod: String, claim: &str| {
        let clients = connect(rig, &format!("{tenant}/{claim}"), &pod).await?;
        try_join_all(clients.iter().map(|client| client.wait_for_answers(ANSWERS))).await?;
        let ip = rig.pod_ip(&pod).await?;
        rig.delete("pods", &pod).await?;
        rig.gone("pods", &pod).await?;
        anyhow::Ok((ip, Departed { pod, gone: Instant::now(), clients }))
    };
    let visits = try_join_all([visit(own, "pod-arena"), visit(shared, "service-web")]).await?;
    ips.extend(visits.iter().map(|(ip, _)| ip.clone()));
    Ok(visits.into_iter().map(|(_, departed)| departed).collect())
}

/// Drains the balancers of a claim on both pools, and waits until its pod answers on the new ones too.
async fn drain(rig: &Rig, claim: &str, pod: &str) -> Result<BTreeSet<String>> {
    let drained: BTreeSet<_> = rig.ready(claim).await?.into_iter().map(|endpoint| endpoint.balancer).collect();
    for balancer in &drained {
        rig.patch("balancers", balancer, json!({"spec": {"drain": true}})).await?;
    }
    let has_both = |claim: &Value| claim["status"]["endpoints"].as_array().is_some_and(|all| all.len() == 8);
    let endpoints = rig.when("portclaims", claim, has_both).await?["status"]["endpoints"].take();
    for endpoint in serde_json::from_value::<Vec<Endpoint>>(endpoints)? {
        rig.answers(&endpoint, pod).await?;
    }
    Ok(drained)
}

#[test]
fn no_old_client_reaches_a_stranger_and_a_drain_costs_no_datagram_in_either_proxy_mode() -> Result<()> {
    on_nodes(async |rig| {
        rig.install(&[]).await?;
        let (first, second) = (rig.cluster.node("node-1")?, rig.cluster.node("node-2")?);
        first.limit_pod_addresses(Some(3))?;
        rig.cluster.set_proxy_mode(second, ProxyMode::Iptables).await?;
        add_routed_pool(rig, "nftables", "node-1", 21).await?;
        add_routed_pool(rig, "iptables", "node-2", 31).await?;
        try_join_all(TENANTS.iter().chain(&["steady"]).map(|tenant| rig.tenant(tenant))).await?;
        rig.apply([on_first_node(claiming("steady/arena", POOLS, PORTS))]).await?;
        let players = connect(rig, "steady/pod-arena", "steady/arena").await?;

        let mut ips = BTreeSet::new();
        let mut departed = come_and_go(rig, TENANTS[0], &mut ips).await?;
        let drained = drain(rig, "steady/pod-arena", "steady/arena").await?;
        for tenant in &TENANTS[1..] {
            departed.extend(come_and_go(rig, tenant, &mut ips).await?);
        }
        assert_eq!(ips.len(), 2, "six pods were to share two IPs: {ips:?}");

        for tally in try_join_all(players.into_iter().map(Traffic::stop)).await? {
            eprintln!("a player: {tally}");
            tally.ensure_lossless()?;
            assert_eq!((tally.peers.len(), tally.pods.len()), (1, 1), "{tally}");
        }
        let judge = async |Departed { pod, gone, clients }| {
            for tally in try_join_all(clients.into_iter().map(Traffic::stop)).await? {
                eprintln!("a client of {pod}: {tally}");
                let is_late_stranger = |(other, last): (&String, &Instant)| *other != pod && *last > gone + LIMIT;
                ensure!(!tally.last_answers.iter().any(is_late_stranger), "a client of {pod} had {tally}");
            }
            Ok(())
        };
        try_join_all(departed.into_iter().map(judge)).await?;

        // The old ports were still the pod's, and go with it.
        let has_pod = |balancer: &Value| balancer["status"]["grants"].to_string().contains("pod/steady/arena");
        for balancer in &drained {
            assert!(has_pod(&rig.get("balancers", balancer).await?));
        }
        rig.delete("pods", "steady/arena").await?;
        first.limit_pod_addresses(None)?;
        rig.cluster.set_proxy_mode(second, ProxyMode::Nftables).await?;
        try_join_all(drained.iter().map(|name| rig.when("balancers", name, |it| !has_pod(it)))).await.map(drop)
    })
}
