//! `kill -9` while pods, groups and balancers come and go.

use super::*;

#[apply(on_the_rig)]
async fn kills_under_churn_strand_no_backend_and_no_balancer() -> Result<()> {
    let mut cluster = Cluster::start(setup()).await?;
    cluster.driver.react(|_, _| Some(Reaction::Slow(fastrand::u64(0..40))));
    cluster
        .apply([driver(&cluster.driver.url), balancer("web", json!({})), group("web", "web", "web", json!({}))])
        .await?;
    for round in 0..6 {
        let name = format!("round-{round}");
        cluster.apply([balancer(&name, json!({})), group(&name, &name, "web", json!({}))]).await?;
        cluster.apply([bind("game", &["edge", &format!("side-{round}")], "web")]).await?;
        let calls = cluster.driver.calls().len();
        for index in 0..4 {
            // Every other round uses the same addresses again.
            run_pod(&cluster, &format!("web-{round}-{index}"), "web", round % 2 * 4 + index + 1).await?;
            if round > 0 {
                cluster.delete("pods", &format!("web-{}-{index}", round - 1)).await?;
            }
        }
        wait_for("calls to be under way", async || Ok(ensure!(cluster.driver.calls().len() > calls))).await?;
        if round % 2 == 1 {
            cluster.kill_berth().await?;
        }
        if round > 0 {
            cluster.delete(BALANCERS, &format!("round-{}", round - 1)).await?;
            cluster.delete(GROUPS, &format!("round-{}", round - 1)).await?;
        }
        cluster.start_berth().await?;
    }
    for name in ["web", "round-5", "edge", "side-5"] {
        has_pods(&cluster, name, &[5, 6, 7, 8]).await?;
    }
    wait_for("the other balancers to go", async || {
        let made = cluster.driver.made();
        Ok(ensure!(made.len() == 4 && cluster.list(BALANCERS).await?.len() == 2, "the driver has {made:?}"))
    })
    .await?;
    records(&cluster, RECORDS, 16).await?;
    cluster.finish().await
}
