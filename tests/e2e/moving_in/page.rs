//! The page's steps, as they are written. `tests/nodes/` follows them with traffic, on MetalLB.

use super::*;

#[tokio::test]
async fn services_move_as_planned_say_that_they_still_pay_and_keep_their_ranges() -> Result<()> {
    let mut cluster = without_berth().await?;
    let office = json!({"spec": {"loadBalancerSourceRanges": ["198.51.100.0/24"]}});
    let private = annotated(json!({"metallb.io/address-pool": "internal"}));
    let services = [
        load_balancer("db-1", &["5432"]),
        load_balancer("db-2", &["5432"]),
        load_balancer("office", &["22"]).with(office.clone()),
        load_balancer("private", &["80"]).with(private),
        load_balancer("web", &["80", "443"]),
    ];
    cluster.apply(services).await?;
    provide(&cluster, "db-1", "192.0.2.1").await?;
    save(&cluster, "pool.yaml", static_pool("edge", 4, json!({})).to_string())?;
    let step = async |cluster: &Cluster, heading| cluster.follow(&manual::blocks(PAGE, heading, "sh")?.remove(0)).await;
    let planned = step(&cluster, "Plan").await?;
    assert!(planned.contains("keeps its number: 4 (3 shared, and 1 for Services that stay)"), "{planned}");

    cluster.start_berth().await?;
    step(&cluster, "Add the shared ports").await?;
    let endpoints = cluster.all_ready(4).await?;
    assert_eq!(cluster.list("balancers").await?.len(), 3);
    cluster.warns("service-db-1", "OwnBalancerReleased", "a balancer of its own at 192.0.2.1").await?;
    cluster.event("db-1", "StillLoadBalancer", "give it the type ClusterIP").await?;
    cluster.warns("service-office", "OwnBalancerReleased", "copy its source ranges").await?;
    cluster.tells(&["why", "service/default/web"], "may be billed").await?;

    // As a chart's upgrade does.
    let without_ranges = json!({"spec": {"type": "ClusterIP", "loadBalancerSourceRanges": null}});
    let waiting = load_balancer("waiting", &["23"]).with(office).with(annotated(json!({"berth.dev/pool": "later"})));
    cluster.apply([waiting]).await?;
    for name in ["office", "waiting"] {
        let refusal = cluster.patch("services", name, without_ranges.clone()).await.unwrap_err().to_string();
        assert!(refusal.contains("this would open its shared ports to everyone"), "{refusal}");
    }
    cluster.delete("services", "waiting").await?;
    let copied = annotated(json!({"berth.dev/source-ranges": "198.51.100.0/24"}));
    cluster.patch("services", "office", copied).await?;
    step(&cluster, "Give up the old balancers").await?;
    for name in endpoints.keys() {
        lacks(&cluster, name, "OwnBalancerReleased").await?;
    }
    assert_eq!(cluster.all_ready(4).await?, endpoints);
    let guarded = cluster.get("services", &format!("{NAMESPACE}/{}", endpoints["service-office"][0].balancer)).await?;
    assert_eq!(guarded["spec"]["loadBalancerSourceRanges"], json!(["198.51.100.0/24"]));
    cluster.finish().await
}
