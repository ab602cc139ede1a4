//! Numbers that have been released, long after their cooldown.

use super::*;

async fn cooled_down(cluster: &Cluster) -> Result<()> {
    let is_empty = |balancer: &Value| balancer["status"]["used"] == 0 && balancer["status"]["cooling"].is_null();
    cluster.when("balancers", "edge-1", is_empty).await.map(drop)
}

#[apply(on_the_rig)]
async fn one_teams_old_endpoint_does_not_lead_to_another_teams_database() -> Result<()> {
    let cluster = with_pool(json!({"portCooldown": "1s"})).await?;
    for namespace in ["red", "blue"] {
        cluster.plane.create_namespace(namespace).await?;
    }
    cluster.apply([service("red/db", "edge", &["5432"])]).await?;
    let address = cluster.ready_on("red/service-db", &[5432]).await?.remove(0).address;
    cluster.delete("services", "red/db").await?;
    cooled_down(&cluster).await?;

    cluster.apply([service("blue/db", "edge", &["5432"])]).await?;
    cluster.ready_on("blue/service-db", &[5433]).await?;
    cluster.tells(&["why", "service/blue/db"], "old clients of service/red/db may still dial 5432/TCP").await?;

    let on_port = async |port: String| cluster.ask(&["history", "--port", &port]).await;
    let (old, new) = (on_port(format!("{address}:5432")).await?, on_port(format!("{address}:5433/TCP")).await?);
    assert!(old.contains("service/red/db got 5432/TCP") && !old.contains("service/blue/db"), "{old}");
    assert!(new.contains("service/blue/db got 5433/TCP"), "{new}");
    assert_eq!(on_port("192.0.2.1:5432".into()).await?, "");
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_stateful_set_that_was_scaled_to_zero_gets_its_own_numbers_back() -> Result<()> {
    let mut cluster = with_pool(json!({"portCooldown": "1s"})).await?;
    let start = async |cluster: &Cluster, ordinal: u16| {
        let name = format!("valkey-{ordinal}");
        let member = pod(&name, "valkey", &["6379"]).with(annotated(json!({"berth.dev/pool": "edge"})));
        cluster.run(member, &format!("10.0.0.{}", ordinal + 1)).await?;
        cluster.ready_on(&format!("pod-{name}"), &[6379 + ordinal]).await
    };
    cluster.apply([workload("StatefulSet", "valkey", 3, &["6379"])]).await?;
    for ordinal in [0, 1, 2] {
        start(&cluster, ordinal).await?;
    }
    cluster.apply([workload("StatefulSet", "valkey", 0, &["6379"])]).await?;
    for name in ["valkey-2", "valkey-1", "valkey-0"] {
        cluster.end_pod(name).await?;
    }
    cooled_down(&cluster).await?;

    cluster.start_berth().await?;
    cluster.apply([service("stranger", "edge", &["6379"]), workload("StatefulSet", "valkey", 3, &["6379"])]).await?;
    cluster.ready_on("service-stranger", &[6382]).await?;
    for ordinal in [2, 0, 1] {
        start(&cluster, ordinal).await?;
    }
    cluster.finish().await
}
