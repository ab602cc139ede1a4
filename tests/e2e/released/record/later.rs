//! What every release but the first can do.

use super::basics::arena;
use super::run::Run;
use crate::support::manifests::*;
use crate::support::*;

const EAST: &str = "203.0.113.1";

pub async fn populate(run: &Run) -> Result<()> {
    shared_services(run).await?;
    several_pools(run).await?;
    addresses(run).await?;
    a_gateway(run).await?;

    let server = run.game_server(arena("match", "plain")).await?;
    run.run(server, "127.8.0.20").await?;
    run.ready("pod-match").await?;
    Ok(())
}

/// A pool on the `service` driver.
fn shared(name: &str, address: &str, from: u16, to: u16) -> Value {
    let driver = json!({"webhook": null, "service": {"provider": "static", "addresses": [address]}});
    pool(name, "", json!({"driver": driver, "create": {"max": 1}, "ports": {"from": from, "to": to}}))
}

async fn shared_services(run: &Run) -> Result<()> {
    let listener = json!({"sourceRanges": ["198.51.100.0/24", "192.0.2.0/25"], "scheduler": "ip_hash"});
    run.apply([
        shared("east", EAST, 7000, 7049).with(json!({"spec": {"listener": listener}})),
        shared("west", "203.0.113.2", 7000, 7049),
        shared("north", "203.0.113.3", 9000, 9010),
        shared("tiny", "203.0.113.4", 7040, 7040),
    ])
    .await?;
    run.run(pod("chat-1", "chat", &["7000"]), "198.18.0.1").await?;
    run.run(pod("chat-2", "chat", &["7000"]), "198.18.0.2").await?;
    run.apply([service("chat", "east", &["7000"]), plain_service("voice", &["7000", "7001/UDP", "7002"])]).await?;
    run.run(pod("voice-1", "voice", &["7000", "7001/UDP", "7002"]), "198.18.0.3").await?;
    run.ready_on("service-chat", &[7000]).await?;
    run.settled().await?;
    // No kubelet ends it, so it stays terminating.
    run.delete("pods", "chat-1").await
}

fn joint(name: &str, pools: [&str; 2], ports: Value) -> Value {
    claim(name, pools[0], "voice", json!({"alsoPools": [pools[1]], "ports": ports}))
}

async fn several_pools(run: &Run) -> Result<()> {
    let one_port = json!([{"port": 7000}]);
    let two_ports = json!([{"port": 7000}, {"port": 7001, "protocol": "UDP"}]);
    run.apply([joint("both", ["east", "west"], one_port.clone())]).await?;
    run.ready_on("both", &[7001, 7001]).await?;
    run.apply([joint("both", ["east", "west"], two_ports)]).await?;
    run.when("portclaims", "both", |claim| claim["status"]["endpoints"][3].is_object()).await?;

    run.apply([joint("apart", ["east", "north"], one_port.clone())]).await?;
    run.shows("portclaims", "apart", "NoCommonPort", "").await?;

    // It serves, and then asks for a port that its pools cannot both give.
    run.apply([joint("grown", ["west", "tiny"], one_port)]).await?;
    run.ready_on("grown", &[7040, 7040]).await?;
    run.apply([joint("grown", ["west", "tiny"], json!([{"port": 7000}, {"port": 7002}]))]).await?;
    run.when("portclaims", "grown", |claim| condition(claim, "Ready")["status"] == "False").await?;

    // It has reservations but no listener, and gives them back.
    run.driver.react(|hook, request| {
        (hook == "createLoadBalancer" && request["lbSpec"]["zone"] == "closed").then(|| Reaction::fail("zone closed"))
    });
    let closed = json!({"create": {"parameters": {"zone": "closed"}}, "ports": {"from": 7000, "to": 7049}});
    run.apply(["left", "right"].map(|name| pool(name, &run.drivers.plain_url, closed.clone()))).await?;
    run.apply([joint("undone", ["left", "right"], json!([{"port": 7002}]))]).await?;
    run.has_recorded(&["left-1", "zone closed"]).await?;
    run.apply([joint("undone", ["left", "north"], json!([{"port": 7002}]))]).await?;
    run.wait_until_quiet().await?;
    run.driver.heal();
    Ok(())
}

async fn addresses(run: &Run) -> Result<()> {
    let at = |name, address| claim(name, "east", "chat", json!({"address": address}));
    run.apply([at("placed", EAST), at("lost", "192.0.2.9")]).await?;
    run.ready("placed").await?;
    run.shows("portclaims", "lost", "AddressUnavailable", "").await?;

    run.apply([at("stuck", EAST)]).await?;
    run.ready("stuck").await?;
    run.apply([at("stuck", "192.0.2.10")]).await?;
    run.warns("stuck", "Moved", "no balancer of the pool has the address").await
}

async fn a_gateway(run: &Run) -> Result<()> {
    let door = gateway::gateway("door", [gateway::listener("17600")]);
    run.apply([gateway::class("berth", "plain"), door, gateway::tcp_route("to-web", "door", "web")]).await?;
    run.backends(17600, &["127.8.0.1:8000".to_owned()]).await
}

/// The instance stays out of service to the end.
pub async fn break_more(run: &Run) -> Result<()> {
    run.drivers.cloud.account().instances[0].is_locked = true;
    run.shows("portclaims", "billed", "BalancerOutOfService", "cloud-1").await
}

/// The tenant edits a claim whose agreed numbers are now in the snapshot.
pub async fn carry_on(run: &Run) -> Result<()> {
    let ports = json!([{"port": 7000}, {"port": 7001, "protocol": "UDP"}, {"port": 7002}]);
    run.apply([joint("both", ["east", "west"], ports)]).await?;
    run.when("portclaims", "both", |claim| claim["status"]["endpoints"][5].is_object()).await?;
    run.ready("both").await?;
    Ok(())
}
