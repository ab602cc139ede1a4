//! A pool's own rules: growth, placement, limits, cordons, reclaiming and deletion.

use crate::support::manifests::*;
use crate::support::*;

#[apply(on_the_rig)]
async fn a_waiting_service_never_takes_a_live_port() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    let one_port = json!({"create": {"max": 1}, "ports": {"from": 8000, "to": 8000}, "portCooldown": "1s"});
    cluster.apply([pool("tiny", &cluster.driver.url, one_port), service("m-holder", "tiny", &["8000"])]).await?;
    cluster.ready_on("service-m-holder", &[8000]).await?;
    // They are listed on either side of the holder, and the older of the two is listed last.
    for waiting in ["z-older", "a-younger"] {
        cluster.apply([service(waiting, "tiny", &["8000"])]).await?;
        cluster.shows("portclaims", &format!("service-{waiting}"), "PoolFull", "no more than 1").await?;
    }
    cluster.driver.take_mutations();
    cluster.start_berth().await?;
    cluster.settled().await?;
    cluster.ready_on("service-m-holder", &[8000]).await?;
    assert_eq!(cluster.driver.take_mutations().len(), 0);

    cluster.delete("services", "m-holder").await?;
    cluster.ready_on("service-z-older", &[8000]).await?;
    let counts = json!({"balancers": 1, "used": 1, "claims": 1, "waiting": 1});
    cluster.when("balancerpools", "tiny", |pool| pool["status"].clone().with(counts.clone()) == pool["status"]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn ports_return_to_the_pool_however_often_they_turn_over() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let small =
        json!({"create": {"max": 1}, "maxListeners": 6, "ports": {"from": 8000, "to": 8005}, "portCooldown": "0"});
    cluster.apply([pool("edge", &cluster.driver.url, small)]).await?;
    for round in 0..6 {
        cluster.apply_many((0..4).map(|index| service(&format!("r{round}-{index}"), "edge", &["8000"]))).await?;
        for index in (0..4).filter(|_| round > 0) {
            cluster.delete("services", &format!("r{}-{index}", round - 1)).await?;
        }
        for index in 0..4 {
            cluster.ready(&format!("service-r{round}-{index}")).await?;
        }
    }
    cluster
        .when("balancerpools", "edge", |pool| pool["status"]["used"] == 4 && pool["status"]["capacity"] == 6)
        .await?;
    assert_eq!(cluster.driver.listeners().len(), 4);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn placement_follows_cordons_sharing_and_namespace_limits() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.plane.create_namespace("team").await?;
    let existing = json!([{"id": "one", "address": "lb-one.example"}, {"id": "two"}]);
    let spec = json!({"existing": existing, "placement": "Spread", "maxPortsPerNamespace": 3});
    cluster.apply([pool("edge", &cluster.driver.url, spec)]).await?;
    let place = async |name: &str| {
        cluster.apply([service(name, "edge", &["8000"])]).await?;
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        Ok::<_, anyhow::Error>(cluster.ready(&format!("{namespace}/service-{name}")).await?.remove(0))
    };
    assert_eq!(place("a").await?.address, "lb-one.example");
    assert_eq!(place("b").await?.balancer, "edge-2");

    cluster.patch("balancers", "edge-1", json!({"spec": {"unschedulable": true}})).await?;
    cluster
        .patch("balancerpools", "edge", json!({"spec": {"existing": [existing[0]], "sharing": "Namespace"}}))
        .await?;
    for name in ["edge-1", "edge-2"] {
        cluster.when("balancers", name, |balancer| condition(balancer, "Ready")["reason"] == "Cordoned").await?;
    }
    assert_eq!(place("c").await?.balancer, "edge-3");
    assert_eq!(place("team/d").await?.balancer, "edge-4");
    cluster.apply([service("e", "edge", &["8000"])]).await?;
    cluster.shows("portclaims", "service-e", "NamespaceLimit", "limit of 3").await?;

    cluster.delete("services", "b").await?;
    assert_eq!(cluster.ready("service-e").await?[0].balancer, "edge-3");
    cluster.gone("balancers", "edge-2").await?;
    assert!(
        cluster
            .driver
            .requests("deleteLoadBalancer")
            .iter()
            .all(|request| request["lbInfo"]["listenerPort"].is_string())
    );
    cluster.finish().await
}

#[tokio::test]
async fn a_deleted_pool_waits_for_its_claims_and_deletes_only_what_it_created() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let spec =
        json!({"existing": [{"id": "theirs"}], "maxListeners": 1, "reclaimPolicy": "Delete", "portCooldown": "0"});
    cluster.apply([pool("edge", &cluster.driver.url, spec)]).await?;
    for name in ["a", "b", "c"] {
        cluster.apply([service(name, "edge", &["8000"])]).await?;
        cluster.ready(&format!("service-{name}")).await?;
    }
    cluster.delete("services", "c").await?;
    cluster.gone("balancers", "edge-3").await?;

    cluster.delete("balancerpools", "edge").await?;
    cluster.shows("balancerpools", "edge", "InUse", "service/default/a, service/default/b").await?;
    cluster.apply([service("late", "edge", &["8000"])]).await?;
    cluster.shows("portclaims", "service-late", "PoolDeleting", "being deleted").await?;
    for name in ["a", "b"] {
        cluster.ready(&format!("service-{name}")).await?;
        cluster.delete("services", name).await?;
    }
    cluster.gone("balancerpools", "edge").await?;
    assert_eq!((cluster.driver.made(), cluster.list("balancers").await?), (vec![], vec![]));
    assert!(
        cluster
            .driver
            .requests("deleteLoadBalancer")
            .iter()
            .all(|request| request["lbInfo"] != json!({"id": "theirs"}))
    );

    cluster.apply([pool("edge", &cluster.driver.url, json!({}))]).await?;
    cluster.ready("service-late").await?;
    cluster.delete("balancerpools", "edge").await?;
    cluster.delete("services", "late").await?;
    cluster.gone("balancerpools", "edge").await?;
    assert_eq!(cluster.driver.made().len(), 1, "Retain leaves the balancer running");
    cluster.finish().await
}

#[tokio::test]
async fn the_schema_refuses_bad_pools_and_the_columns_are_useful() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let url = &cluster.driver.url;
    cluster.apply([pool("edge", url, json!({})), service("web", "edge", &["8000"])]).await?;
    for (spec, cause) in [
        (json!({"namespaces": null}), "say who may claim"),
        (json!({"create": {"max": null}}), "max: Required"),
        (json!({"driver": {"fake": {}}}), "exactly one"),
        (json!({"driver": {"webhook": null, "fake": {}}}), "kind of driver cannot change"),
        (json!({"driver": {"webhook": {"url": "http://user:secret@host"}}}), "url"),
        (json!({"mode": "InPlace"}), "mode cannot change"),
        (json!({"ports": {"from": 9, "to": 8}}), "from must not be above"),
        (json!({"portCooldown": "soon"}), "portCooldown"),
        (json!({"maxListeners": 0}), "maxListeners"),
    ] {
        let error = cluster.patch("balancerpools", "edge", json!({"spec": spec})).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    cluster.ready("service-web").await?;
    cluster.settled().await?;
    let table = cluster
        .plane
        .kubectl(&["get", "balancerpools,balancers,portclaims"], "")
        .await?
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    for row in [
        "edge Direct 1 1 150 0 True Serving",
        "edge-1 edge 127.0.0.1 1 50 True Serving",
        "service-web edge 127.0.0.1 8000:8000/TCP True",
    ] {
        assert!(table.contains(row), "{table}");
    }
    cluster.finish().await
}
