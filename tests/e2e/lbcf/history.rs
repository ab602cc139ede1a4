//! What LBCF's objects can write into the history.

use super::*;

#[apply(on_the_rig)]
async fn parameters_reach_no_other_tenants_history() -> Result<()> {
    let cluster = Cluster::start(setup()).await?;
    let forged = json!({"parameters": {"berth.dev/route": "service/other/db"}});
    cluster
        .apply([driver(&cluster.driver.url), balancer("web", json!({})), group("app", "web", "app", forged)])
        .await?;
    run_pod(&cluster, "app", "app", 1).await?;
    has_pods(&cluster, "web", &[1]).await?;
    let history = cluster.tells(&["history", "-o", "json"], "backend-registered").await?;
    assert!(!history.contains("service/other/db"), "{history}");
    let refusal = cluster.ask(&["history", "--object", "service/other/db"]).await.unwrap_err();
    assert!(refusal.to_string().contains("the log has no record of service/other/db"), "{refusal}");
    cluster.finish().await
}
