//! The readiness gate and Agones' label say that a pod's own port works only while it does.

use super::*;

const GATE: &str = "berth.dev/registered";

async fn set_ready(cluster: &Cluster, pod: &str, is_ready: bool) -> Result<()> {
    let conditions = json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]);
    cluster.patch("pods", &format!("default/{pod}/status"), json!({"status": {"conditions": conditions}})).await
}

/// The balancers that a matchmaker would send players to.
fn offered(server: &Value) -> Vec<String> {
    if server["metadata"]["labels"]["berth.dev/ready"] != "true" {
        return Vec::new();
    }
    let text = server["metadata"]["annotations"]["berth.dev/endpoints"].as_str().unwrap();
    serde_json::from_str::<Vec<Endpoint>>(text).unwrap().into_iter().map(|at| at.balancer).collect()
}

/// Waits until the server is offered on exactly these balancers, and checks that it stays so.
async fn is_offered_on(cluster: &Cluster, balancers: &[&str]) -> Result<Value> {
    cluster.when(GAME_SERVERS, "arena", |server| offered(server) == balancers).await?;
    cluster.settled().await?;
    let server = cluster.get(GAME_SERVERS, "arena").await?;
    assert_eq!(offered(&server), balancers);
    Ok(server)
}

#[apply(on_the_rig)]
async fn the_gate_stays_closed_until_the_pods_own_port_serves() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let gated = |pod: Value| pod.with(json!({"spec": {"readinessGates": [{"conditionType": GATE}]}}));
    let games = |room: u32| pool("games", &cluster.driver.url, json!({"create": {"max": 1}, "maxListeners": room}));
    cluster.apply([games(1), arena("first", "games")]).await?;
    cluster.ready("pod-first").await?;
    cluster
        .apply([
            claim("written", "games", "", json!({"target": {"kind": "Pod", "name": "named"}})),
            service("web", "games", &["8000"]),
        ])
        .await?;
    cluster.shows("portclaims", "service-web", "PoolFull", "").await?;
    let waiting = [arena("crowded", "games"), arena("mistyped", "gmaes"), pod("named", "named", &["9000"])];
    cluster.apply(waiting.into_iter().chain([pod("web-1", "web", &[])]).map(gated)).await?;
    for (claim, reason) in [("pod-crowded", "PoolFull"), ("pod-mistyped", "UnknownPool"), ("written", "PoolFull")] {
        cluster.shows("portclaims", claim, reason, "").await?;
    }

    // A Service that waits for room holds up no rollout.
    let is_open = |pod: &Value| condition(pod, GATE)["status"] == "True";
    cluster.when("pods", "web-1", is_open).await?;
    let names = ["crowded", "mistyped", "named"];
    for name in names {
        cluster.when("pods", name, |pod| condition(pod, "ContainersReady")["status"] == "True").await?;
        cluster.settled().await?;
        assert!(!is_open(&cluster.get("pods", name).await?), "{name}");
    }
    cluster.apply([games(5)]).await?;
    cluster.patch("pods", "mistyped", annotated(json!({"berth.dev/pool": "games"}))).await?;
    for name in names {
        cluster.when("pods", name, is_open).await?;
    }
    cluster.finish().await
}

#[tokio::test]
async fn a_game_server_is_offered_exactly_while_a_lasting_port_leads_to_it() -> Result<()> {
    let setup = Setup { without_kubelet: true, args: &["--move-grace=1h"], ..Setup::default() };
    let mut cluster = Cluster::start(setup).await?;
    cluster.install_agones().await?;
    let url = cluster.driver.url.clone();
    let games = |max: u32| pool("games", &url, json!({"create": {"max": max}}));
    cluster.apply([games(1)]).await?;
    cluster.driver.react_to("ensureBackend", Reaction::fail("refused"));
    cluster.run(cluster.game_server(arena("arena", "games")).await?, "10.0.0.1").await?;
    cluster.warns("pod-arena", "BackendsRegistered", "refused").await?;
    is_offered_on(&cluster, &[]).await?;
    cluster.driver.heal();
    is_offered_on(&cluster, &["games-1"]).await?;
    set_ready(&cluster, "arena", false).await?;
    is_offered_on(&cluster, &[]).await?;
    set_ready(&cluster, "arena", true).await?;
    let before = is_offered_on(&cluster, &["games-1"]).await?;

    // Nothing is written through a recovery, a drain with nowhere to move, or while the new port leads nowhere.
    cluster.kill_berth().await?;
    cluster.lose_volume()?;
    cluster.start_berth().await?;
    cluster.settled().await?;
    cluster.patch("balancers", "games-1", json!({"spec": {"drain": true}})).await?;
    cluster.warns("pod-arena", "Moved", "").await?;
    cluster.driver.react_to("ensureBackend", Reaction::fail("refused"));
    cluster.apply([games(2)]).await?;
    cluster.warns("pod-arena", "BackendsRegistered", "refused").await?;
    assert_eq!(is_offered_on(&cluster, &["games-1"]).await?, before);

    // A match that began on the old port keeps it, whatever the grace.
    let set_state = async |state| cluster.patch(GAME_SERVERS, "arena", json!({"status": {"state": state}})).await;
    set_state("Allocated").await?;
    cluster.driver.heal();
    cluster.patch("balancers", "games-1", annotated(json!({"berth.dev/move-grace": "0"}))).await?;
    is_offered_on(&cluster, &["games-2"]).await?;
    let count = |claim: &Value| items(&claim["status"]["endpoints"]).count();
    assert_eq!(count(&cluster.get("portclaims", "pod-arena").await?), 2);
    set_state("Ready").await?;
    cluster.when("portclaims", "pod-arena", |claim| count(claim) == 1).await?;
    is_offered_on(&cluster, &["games-2"]).await?;
    cluster.finish().await
}
