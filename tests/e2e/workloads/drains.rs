//! A drain keeps numbers, takes its own grace, and waits for matches to end.

use super::*;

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

    let drain = cluster.operate(&["drain", "games-1", "--grace", "0"]);
    let play = async {
        // 7777 is free there, and each would have taken it.
        is_at(&cluster, "pod-idle", &["127.0.0.6:7779"]).await?;
        is_at(&cluster, "pod-plain", &["127.0.0.6:7780"]).await?;
        is_offered_on("idle", Some("games-2")).await?;
        is_offered_on("busy", None).await?;
        cluster.settled().await?;
        is_at(&cluster, "pod-busy", &["127.0.0.1:7778"]).await?;
        set_state("busy", "Ready").await?;
        is_at(&cluster, "pod-busy", &["127.0.0.6:7778"]).await
    };
    let (output, ()) = tokio::try_join!(drain, play)?;
    assert!(output.contains("stay until their game servers end") && output.contains("is drained"), "{output}");
    is_offered_on("busy", Some("games-2")).await?;
    assert_no_terms_reached(&cluster.driver);
    assert_eq!(cluster.driver.requests("ensureLoadBalancer"), Vec::<Value>::new());
    cluster.finish().await
}
