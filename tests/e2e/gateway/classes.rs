//! A class that names another pool.

use super::*;

#[apply(on_the_rig)]
async fn another_pool_applies_to_new_gateways_and_only_its_owner_moves_an_old_one() -> Result<()> {
    let mut cluster = start(Setup::default(), &usual_crds()?, json!({"create": {"max": 1}})).await?;
    cluster.apply([gateway("old", [listener("7000")])]).await?;
    let first = address_of(&cluster, "old").await?;
    cluster.apply([gateway("waiting", [listener("7000")])]).await?;
    says(&cluster, GATEWAYS, "waiting", "", &["Programmed=False/NoResources"]).await?;

    cluster.apply([pool("next", &cluster.driver.url, json!({})), class("berth", "next")]).await?;
    let second = address_of(&cluster, "waiting").await?;
    cluster.apply([gateway("new", [listener("7001")]), gateway("old", [listener("7000"), listener("7002")])]).await?;
    assert_eq!(address_of(&cluster, "new").await?, second);
    assert_ne!(first, second);
    cluster.settled().await?;
    cluster.kill_berth().await?;
    cluster.lose_volume()?;
    cluster.apply([class("berth", "typo")]).await?;
    cluster.start_berth().await?;
    cluster.settled().await?;
    assert_eq!(address_of(&cluster, "old").await?, first);
    assert_eq!(cluster.driver.requests("deleteLoadBalancer"), [Value::Null; 0]);

    cluster.kill_berth().await?;
    cluster.apply([class("other", "next")]).await?;
    cluster.patch(GATEWAYS, "old", json!({"spec": {"gatewayClassName": "other"}})).await?;
    cluster.start_berth().await?;
    cluster.when("balancers", "edge-1", |balancer| balancer["status"]["used"] == 0).await?;
    cluster.when(GATEWAYS, "old", |old| items(&old["status"]["addresses"]).all(|it| it["value"] != first)).await?;
    cluster.finish().await
}
