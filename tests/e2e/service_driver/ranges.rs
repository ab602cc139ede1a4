//! Source ranges, on a Service that has one list for all its ports.

use super::providers::give_address;
use super::*;

fn ranges(range: &str) -> Value {
    json!({"listener": {"sourceRanges": [range]}})
}

async fn set_driver(cluster: &Cluster, service: Value) -> Result<()> {
    cluster.patch("balancerpools", "edge", json!({"spec": {"driver": {"service": service}}})).await
}

#[apply(on_the_rig)]
async fn an_unknown_provider_opens_a_restricted_port_only_on_an_operators_word() -> Result<()> {
    needs_trust(json!({}), "cannot know").await
}

#[apply(on_the_rig)]
async fn node_ports_open_a_restricted_port_only_on_an_operators_word() -> Result<()> {
    needs_trust(json!({"provider": "metallb", "nodePorts": true}), "bypass").await
}

async fn needs_trust(driver: Value, cause: &str) -> Result<()> {
    let cluster = start().await?;
    cluster.apply([shared("edge", driver, ranges("192.0.2.0/24")), service("web", "edge", &["7000"])]).await?;
    cluster.run(pod("web-1", "web", &[]), "198.18.0.1").await?;
    give_address(&cluster, "edge-1", json!({"ip": ADDRESS})).await?;
    cluster.shows("portclaims", "service-web", "NotEnforceable", cause).await?;
    cluster.when("balancerpools", "edge", |it| condition(it, "SourceRangesTrusted")["status"] == "False").await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &[]).await?;

    set_driver(&cluster, json!({"trustSourceRanges": true})).await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &["198.18.0.1:7000"]).await?;

    // This is how an upgrade finds a pool.
    set_driver(&cluster, json!({"trustSourceRanges": null})).await?;
    cluster.apply([service("late", "edge", &["7001"])]).await?;
    cluster.shows("portclaims", "service-late", "NotEnforceable", cause).await?;
    cluster.ready("service-web").await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &["198.18.0.1:7000"]).await?;

    set_driver(&cluster, json!({"trustSourceRanges": false})).await?;
    cluster.shows("portclaims", "service-web", "NotEnforceable", "trustSourceRanges: false").await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &[]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_claim_with_a_typo_keeps_its_traffic_through_every_edit_of_its_pool() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([static_pool("edge", ranges("192.0.2.0/25")), service("web", "edge", &["7000"])]).await?;
    cluster.run(pod("web-1", "web", &[]), "198.18.0.1").await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &["198.18.0.1:7000"]).await?;
    cluster.patch("services", "web", annotated(json!({"berth.dev/exact-ports": "eats"}))).await?;
    cluster.shows("portclaims", "service-web", "InvalidAnnotation", "eats").await?;
    let untouched = cluster.get(SLICES, &own("edge-1-tcp-7000")).await?;
    for range in ["192.0.2.0/24", "198.51.100.0/24"] {
        cluster.apply([static_pool("edge", ranges(range))]).await?;
        cluster.when("services", &own("edge-1"), |it| it["spec"]["loadBalancerSourceRanges"] == json!([range])).await?;
        cluster.settled().await?;
        assert_eq!(cluster.get(SLICES, &own("edge-1-tcp-7000")).await?, untouched);
    }
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn each_list_gets_a_balancer_and_an_edit_moves_only_a_claim_that_is_not_alone() -> Result<()> {
    let cluster = start().await?;
    let driver = json!({"provider": "static", "addresses": [ADDRESS, "203.0.113.8", "203.0.113.9", "203.0.113.10"]});
    cluster.apply([shared("edge", driver, json!({"create": {"max": 4}}))]).await?;
    let (office, home, lab) = ("192.0.2.0/24", "198.51.100.0/24", "198.51.100.0/25");
    let lands = async |name: &str, list: &str, balancer: &str| {
        cluster
            .apply([service(name, "edge", &["7000"]).with(annotated(json!({"berth.dev/source-ranges": list})))])
            .await?;
        cluster.when("services", &own(balancer), |it| it["spec"]["loadBalancerSourceRanges"] == json!([list])).await?;
        wait_for("the claim to be there alone", async || {
            let endpoints = cluster.ready(&format!("service-{name}")).await?;
            Ok(ensure!(endpoints.iter().map(|it| &it.balancer).eq([balancer]), "it has {endpoints:?}"))
        })
        .await
    };
    lands("a", office, "edge-1").await?;
    lands("b", office, "edge-1").await?;
    lands("b", home, "edge-2").await?;
    lands("b", lab, "edge-2").await?;
    cluster.apply([service("c", "edge", &["7000"]).with(annotated(json!({"berth.dev/source-ranges": home})))]).await?;
    cluster.shows("portclaims", "service-c", "NoRoomForRanges", "may take only 2").await?;
    assert_eq!(cluster.ready("service-a").await?[0].balancer, "edge-1");
    cluster.finish().await
}
