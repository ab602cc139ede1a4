//! What LBCF's objects can write into the history.

use std::ops::ControlFlow;

use berth_store::{Archive, Query};

use super::*;

#[apply(on_the_rig)]
async fn parameters_reach_no_other_tenants_history() -> Result<()> {
    let mut cluster = Cluster::start(setup()).await?;
    let forged = json!({"parameters": {"berth.dev/route": "service/other/db"}});
    let lasting = json!({"parameters": {"berth.dev/route": "tenure"}});
    cluster
        .apply([
            driver(&cluster.driver.url),
            balancer("web", json!({})),
            group("app", "web", "app", forged),
            group("kept", "web", "app", lasting),
        ])
        .await?;
    run_pod(&cluster, "app", "app", 1).await?;
    has_pods(&cluster, "web", &[1]).await?;
    let history = cluster.tells(&["history", "-o", "json"], "backend-registered").await?;
    assert!(!history.contains("service/other/db"), "{history}");
    cluster.tells(&["history", "--object", "backendgroup/default/kept", "-o", "json"], "members-changed").await?;
    let refusal = cluster.ask(&["history", "--object", "service/other/db"]).await.unwrap_err();
    assert!(refusal.to_string().contains("the log has no record of service/other/db"), "{refusal}");

    cluster.kill_berth().await?;
    let backup = cluster.dir.path().join("backup");
    cluster.ask(&["log", "backup", backup.to_str().unwrap()]).await?;
    let tenures = Query { range: 1..=u64::MAX, tags: vec!["tenure".into()] };
    assert_eq!(Archive::open(&backup)?.scan(&tenures, |record| ControlFlow::Break(record.seq))?, None);
    cluster.start_berth().await?;
    cluster.finish().await
}
