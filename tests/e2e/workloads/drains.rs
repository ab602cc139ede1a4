//! A drain keeps numbers, takes its own grace, and waits for pods and matches to end.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::*;

const DEFAULT_GRACE: Duration = Duration::from_mins(10);

/// Without the short grace that other tests have.
async fn start_with_default_grace() -> Result<Cluster> {
    let mut cluster = Cluster::start(Setup { without_kubelet: true, without_berth: true, ..Setup::default() }).await?;
    cluster.args.retain(|flag| !flag.starts_with("--move-grace"));
    cluster.start_berth().await?;
    cluster.apply([pool("games", &cluster.driver.url, json!({}))]).await?;
    Ok(cluster)
}

async fn set_drain(cluster: &Cluster, is_on: bool, grace: Option<&str>) -> Result<()> {
    let order = annotated(json!({"berth.dev/move-grace": grace})).with(json!({"spec": {"drain": is_on}}));
    cluster.patch("balancers", "games-1", order).await
}

/// Waits until a claim has one endpoint on each of these balancers, and no others.
async fn is_on(cluster: &Cluster, claim: &str, balancers: &[&str]) -> Result<()> {
    let is_there = |claim: &Value| items(&claim["status"]["endpoints"]).map(|at| &at["balancer"]).eq(balancers);
    cluster.when("portclaims", claim, is_there).await.map(drop)
}

const BOTH: &[&str] = &["games-2", "games-1"];

#[apply(on_the_rig)]
async fn a_running_pod_keeps_its_old_port_and_other_claims_get_ten_minutes() -> Result<()> {
    let mut cluster = start_with_default_grace().await?;
    let written = claim("written", "games", "", json!({"target": {"kind": "Pod", "name": "plain"}}));
    cluster.apply([workload("StatefulSet", "set", 1, &[]), service("web", "games", &["8000"]), written]).await?;
    cluster.run(pod("plain", "plain", &["9000"]), "10.0.0.1").await?;
    cluster.run(arena("set-0", "games"), "10.0.0.2").await?;
    cluster.run(arena("lasting", "games"), "10.0.0.3").await?;
    let of_pods = ["written", "pod-set-0", "pod-lasting"];
    cluster.all_ready(4).await?;

    set_drain(&cluster, true, None).await?;
    is_on(&cluster, "service-web", BOTH).await?;

    // Neither the end of the drain nor a restart cuts anyone off.
    for claim in of_pods {
        is_on(&cluster, claim, BOTH).await?;
    }
    set_drain(&cluster, false, None).await?;
    cluster.start_berth().await?;
    let restarted = Instant::now();
    sleep(DEFAULT_GRACE - Duration::from_secs(10)).await;
    is_on(&cluster, "service-web", &["games-2"]).await?;
    assert!(restarted.elapsed() > DEFAULT_GRACE - Duration::from_secs(2), "{:?}", restarted.elapsed());
    cluster.settled().await?;
    for claim in of_pods {
        is_on(&cluster, claim, BOTH).await?;
    }

    cluster.end_pod("plain").await?;
    is_on(&cluster, "written", &["games-2"]).await?;
    cluster.kill_berth().await?;
    cluster.end_pod("set-0").await?;
    cluster.run(arena("set-0", "games"), "10.0.0.4").await?;
    cluster.start_berth().await?;
    is_on(&cluster, "pod-set-0", &["games-2"]).await?;

    cluster.settled().await?;
    is_on(&cluster, "pod-lasting", BOTH).await?;
    set_drain(&cluster, true, Some("5s")).await?;
    is_on(&cluster, "pod-lasting", &["games-2"]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn the_grace_runs_only_while_the_new_port_works_and_can_be_shortened() -> Result<()> {
    let cluster = start_with_default_grace().await?;
    cluster.apply([service("web", "games", &["8000"])]).await?;
    cluster.run(pod("web-1", "web", &[]), "10.0.0.1").await?;
    leads_to(&cluster, 8000, &["10.0.0.1:8000"]).await?;
    cluster.driver.react_to("ensureBackend", Reaction::fail("no room"));
    set_drain(&cluster, true, None).await?;
    cluster.warns("service-web", "BackendsRegistered", "no room").await?;
    set_drain(&cluster, true, Some("20s")).await?;
    sleep(Duration::from_secs(30)).await;

    cluster.driver.heal();
    cluster.when("portclaims", "service-web", |claim| condition(claim, "BackendsRegistered").is_null()).await?;
    let works = Instant::now();
    is_on(&cluster, "service-web", &["games-2"]).await?;
    assert!(works.elapsed() > Duration::from_secs(18), "{:?}", works.elapsed());

    cluster.patch("balancers", "games-2", json!({"spec": {"drain": true}})).await?;
    is_on(&cluster, "service-web", &["games-3", "games-2"]).await?;
    cluster.settled().await?;
    cluster.patch("balancers", "games-2", annotated(json!({"berth.dev/move-grace": "0"}))).await?;
    is_on(&cluster, "service-web", &["games-3"]).await?;
    cluster.finish().await
}

#[tokio::test]
async fn a_drain_keeps_numbers_and_waits_for_allocated_game_servers() -> Result<()> {
    let setup = Setup { without_kubelet: true, args: &["--move-grace=1h"], ..Setup::default() };
    let cluster = Cluster::start(setup).await?;
    // Installed after Berth's start.
    cluster.install_agones().await?;
    cluster.apply([pool("games", &cluster.driver.url, json!({}))]).await?;
    let names = ["first", "busy", "idle", "plain"];
    for (index, name) in names.into_iter().enumerate() {
        let pod =
            if name == "plain" { arena(name, "games") } else { cluster.game_server(arena(name, "games")).await? };
        cluster.run(pod, &format!("10.0.0.{}", index + 1)).await?;
        is_at(&cluster, &format!("pod-{name}"), &[&format!("127.0.0.1:{}", 7777 + index)]).await?;
    }
    let is_offered_on = async |name: &str, balancer: Option<&str>| {
        let holds = |server: &Value| {
            let endpoints = server["metadata"]["annotations"]["berth.dev/endpoints"].as_str().unwrap_or_default();
            match balancer {
                Some(balancer) => {
                    server["metadata"]["labels"]["berth.dev/ready"] == "true" && endpoints.contains(balancer)
                }
                None => server["metadata"]["labels"]["berth.dev/ready"].is_null(),
            }
        };
        cluster.when(GAME_SERVERS, name, holds).await.map(drop)
    };
    let set_state =
        async |name: &str, state: &str| cluster.patch(GAME_SERVERS, name, json!({"status": {"state": state}})).await;
    for name in &names[..3] {
        is_offered_on(name, Some("games-1")).await?;
    }
    cluster.end_pod("first").await?;
    is_offered_on("first", None).await?;
    set_state("busy", "Allocated").await?;

    let preview = cluster.ask(&["drain", "games-1", "--dry-run"]).await?;
    let of_idle = preview.lines().find(|line| line.starts_with("pod/default/idle")).context("no line")?;
    assert!(of_idle.contains("7779/UDP  games-2") && of_idle.contains("the game server's match"), "{preview}");

    let drain = cluster.operate(&["drain", "games-1", "--grace", "0"]);
    let play = async {
        // 7777 is free there, and each would have taken it.
        is_at(&cluster, "pod-idle", &["127.0.0.6:7779"]).await?;
        is_at(&cluster, "pod-plain", &["127.0.0.6:7780"]).await?;
        is_offered_on("idle", Some("games-2")).await?;
        cluster.settled().await?;
        is_offered_on("busy", Some("games-1")).await?;
        is_at(&cluster, "pod-busy", &["127.0.0.1:7778"]).await?;
        set_state("busy", "Ready").await?;
        is_at(&cluster, "pod-busy", &["127.0.0.6:7778"]).await
    };
    let (output, ()) = tokio::try_join!(drain, play)?;
    assert!(
        output.contains("pod/default/busy waits for the game server's match") && output.contains("is drained"),
        "{output}"
    );
    is_offered_on("busy", Some("games-2")).await?;
    assert_no_terms_reached(&cluster.driver);
    assert_eq!(cluster.driver.requests("ensureLoadBalancer"), Vec::<Value>::new());
    cluster.finish().await
}
