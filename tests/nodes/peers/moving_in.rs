//! Thirty Services leave their balancers of MetalLB, by the manual's steps.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::try_join_all;
use parking_lot::Mutex;

use super::*;
use crate::support::manifests::plain_service;

const PAGE: &str = "from-loadbalancer-services.md";
const TEAMS: [&str; 3] = ["blue", "green", "red"];
/// The ports of each team's ten Services.
const PORTS: [&[&str]; 10] = [
    &["80", "443"],
    &["5432"],
    &["6379"],
    &["53", "53/UDP"],
    &["1883"],
    &["7777/UDP"],
    &["2222"],
    &["9094"],
    &["9094"],
    &["443"],
];

/// Where each Service's client connects now.
type Addresses = Mutex<BTreeMap<String, (Protocol, SocketAddr)>>;

fn services() -> impl Iterator<Item = (String, &'static [&'static str])> {
    TEAMS
        .into_iter()
        .flat_map(|team| PORTS.into_iter().enumerate().map(move |(index, ports)| (format!("{team}/s{index}"), ports)))
}

/// Waits until the team's pod answers there, and then sends the Service's client there.
async fn move_client(rig: &Rig, clients: &Addresses, service: &str, endpoint: &Endpoint) -> Result<()> {
    rig.answers(endpoint, service.split('/').next().unwrap()).await?;
    clients.lock().insert(service.to_owned(), (protocol(endpoint), socket_address(endpoint)));
    Ok(())
}

/// Each Service's client connects in turn, until `is_over`. Returns how many connections there were.
async fn connect_without_fail(rig: &Rig, clients: &Addresses, is_over: &AtomicBool) -> Result<usize> {
    let mut pace = tokio::time::interval(std::time::Duration::from_millis(10));
    let mut count = 0;
    while !is_over.load(Ordering::Relaxed) {
        for (service, _) in services() {
            pace.tick().await;
            let (protocol, address) = clients.lock()[&service];
            let answer = rig.outside.ask(protocol, address).await.with_context(|| service.clone())?;
            ensure!(answer.pod.split('/').next() == service.split('/').next(), "{} answered for {service}", answer.pod);
            count += 1;
        }
    }
    Ok(count)
}

async fn start_on_balancers_of_their_own(rig: &Rig, clients: &Addresses) -> Result<()> {
    for team in TEAMS {
        rig.tenant(team).await?;
        rig.apply([samples::pod(&format!("{team}/app"), "app", &["7777", "7777/UDP"])]).await?;
    }
    for (name, ports) in services() {
        let spec = json!({"type": "LoadBalancer", "selector": {"app": "app"}});
        let mut service = plain_service(&name, ports).with(json!({"spec": spec}));
        for port in service["spec"]["ports"].as_array_mut().unwrap() {
            port["targetPort"] = 7777.into();
        }
        rig.apply([service]).await?;
    }
    for (name, _) in services() {
        let service = rig.when("services", &name, |it| it["status"]["loadBalancer"]["ingress"].is_array()).await?;
        let (port, ip) = (&service["spec"]["ports"][0], &service["status"]["loadBalancer"]["ingress"][0]["ip"]);
        let own = json!({
            "name": "", "protocol": port["protocol"], "port": port["port"], "address": ip, "externalPort": port["port"],
            "balancer": "",
        });
        move_client(rig, clients, &name, &serde_json::from_value(own)?).await?;
    }
    Ok(())
}

async fn follow_the_page(rig: &Rig, clients: &Addresses) -> Result<()> {
    let step = async |heading| manual::follow(rig, &manual::blocks(PAGE, heading, "sh")?[0]).await;
    std::fs::write(rig.cluster.home().join("pool.yaml"), &manual::blocks(PAGE, "Plan", "yaml")?[0])?;
    step("Plan").await?;
    let plan: Value = serde_json::from_str(&rig.cluster.run("berth", &["plan", "-o", "json"], "").await?)?;
    assert_eq!([&plan["balancers_now"], &plan["balancers_same_ports"], &plan["balancers_shifted_ports"]], [30, 6, 1]);

    rig.install(&[]).await?;
    step("Add the shared ports").await?;
    let move_as_planned = async |row: &Value| {
        let [namespace, name] = ["namespace", "name"].map(|key| row[key].as_str().unwrap());
        let endpoint = rig.ready(&format!("{namespace}/service-{name}")).await?.remove(0);
        assert_eq!(endpoint.balancer, row["same_ports"]["balancer"], "{namespace}/{name}");
        move_client(rig, clients, &format!("{namespace}/{name}"), &endpoint).await
    };
    try_join_all(plan["services"].as_array().unwrap().iter().map(move_as_planned)).await?;

    step("Give up the old balancers").await?;
    wait_for("only the shared balancers to be left", async || {
        let all = rig.list("services").await?;
        let addresses = all.iter().filter_map(|it| it["status"]["loadBalancer"]["ingress"][0]["ip"].as_str());
        let addresses: BTreeSet<_> = addresses.collect();
        ensure!(plan["balancers_same_ports"] == addresses.len(), "there are {addresses:?}");
        let claims = rig.list("portclaims").await?;
        Ok(ensure!(claims.iter().all(|claim| condition(claim, "OwnBalancerReleased").is_null())))
    })
    .await?;
    // MetalLB has withdrawn the old addresses by now, and the new ones must still answer.
    let now = clients.lock().clone();
    try_join_all(now.into_values().map(|(protocol, address)| rig.outside.ask(protocol, address))).await.map(drop)
}

#[test]
#[ignore = "run `cargo test-peers`"]
fn thirty_services_move_onto_as_many_balancers_as_planned_and_no_client_fails() -> Result<()> {
    metallb::build()?;
    on_nodes_alone(async |rig| {
        rig.uninstall().await?;
        metallb::install(rig).await?;
        give_client(rig, BERTH)?;
        let (clients, is_over) = (Addresses::default(), AtomicBool::new(false));
        start_on_balancers_of_their_own(rig, &clients).await?;
        let moving = async {
            follow_the_page(rig, &clients).await?;
            is_over.store(true, Ordering::Relaxed);
            Ok(())
        };
        let (count, ()) = tokio::try_join!(connect_without_fail(rig, &clients, &is_over), moving)?;
        eprintln!("{count} connections, and none failed");
        rig.patch("balancerpools", "edge", json!({"spec": {"reclaimPolicy": "Delete", "portCooldown": "0s"}})).await
    })
}
