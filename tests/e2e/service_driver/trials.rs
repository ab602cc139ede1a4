//! A port is Ready once its provider has it, and one that the provider refuses fails alone.

use std::time::Duration;

use tokio::time::Instant;

use super::provider::Provider;
use super::providers::{give_address, say};
use super::*;

async fn start_with_provider() -> Result<(Cluster, Provider)> {
    let cluster = start().await?;
    let provider = Provider::start(&cluster);
    cluster.apply([shared("edge", json!({}), json!({})), service("first", "edge", &["7000"])]).await?;
    cluster.ready("service-first").await?;
    Ok((cluster, provider))
}

async fn joins(cluster: &Cluster, provider: &Provider, name: &str, port: u16) -> Result<()> {
    cluster.apply([service(name, "edge", &[&port.to_string()])]).await?;
    cluster.ready(&format!("service-{name}")).await?;
    Ok(ensure!(provider.cloud.lock().ports.contains(&format!("tcp-{port}")), "{name} is Ready too early"))
}

#[apply(only_on_the_rig)]
async fn a_port_that_the_provider_refuses_without_naming_it_fails_alone() -> Result<()> {
    let (cluster, provider) = start_with_provider().await?;
    provider.cloud.lock().refuses = Some("udp-");
    let ports = [("a", "7001"), ("game", "7002/UDP"), ("b", "7003")];
    cluster.apply(ports.map(|(name, port)| service(name, "edge", &[port]))).await?;
    cluster.shows("portclaims", "service-game", "DriverFailing", "it cannot be done").await?;
    for name in ["service-a", "service-b"] {
        cluster.ready(name).await?;
    }
    cluster.delete("services", "a").await?;
    joins(&cluster, &provider, "late", 7004).await?;
    let served = ["tcp-7000", "tcp-7003", "tcp-7004"];
    wait_for("the ports", async || Ok(ensure!(provider.cloud.lock().ports.iter().eq(served)))).await?;
    assert!(!cluster.ask(&["why", "service/default/first"]).await?.contains("cannot be done"));

    provider.cloud.lock().refuses = None;
    cluster.ready("service-game").await?;
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn past_its_ration_of_events_no_port_is_early_and_a_passing_error_soon_ends() -> Result<()> {
    let (cluster, provider) = start_with_provider().await?;
    for port in 7001..7017 {
        joins(&cluster, &provider, &format!("app{port}"), port).await?;
    }
    provider.cloud.lock().passing_errors = 1;
    let asked = Instant::now();
    joins(&cluster, &provider, "late", 7020).await?;
    assert!(asked.elapsed() < Duration::from_secs(40), "it took {:?}", asked.elapsed());
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_udp_port_that_the_provider_leaves_out_is_not_ready() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([shared("edge", json!({}), json!({})), service("web", "edge", &["7000"])]).await?;
    give_address(&cluster, "edge-1", json!({"ip": ADDRESS})).await?;
    say(&cluster, "edge-1", "Warning", "UnsupportedProtocolConfigured", "only TCP").await?;
    cluster.apply([service("game", "edge", &["7001/UDP"])]).await?;
    cluster.shows("portclaims", "service-game", "DriverFailing", "only TCP").await?;

    cluster.apply([shared("gke", json!({"provider": "gke"}), json!({})), service("dns", "gke", &["7001/UDP"])]).await?;
    give_address(&cluster, "gke-1", json!({"ip": "203.0.113.8"})).await?;
    cluster.shows("portclaims", "service-dns", "DriverFailing", "serves only TCP").await?;
    let rule = annotated(json!({"service.kubernetes.io/udp-forwarding-rule": "k8s2-udp"}));
    cluster.patch("services", &own("gke-1"), rule).await?;
    cluster.ready("service-dns").await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_creation_that_is_told_as_a_failure_is_none() -> Result<()> {
    let cluster = start().await?;
    let pool = shared("edge", json!({"provider": "digitalocean"}), json!({}));
    cluster.apply([pool, service("web", "edge", &["7000"])]).await?;
    cluster.when("services", &own("edge-1"), |_| true).await?;
    say(&cluster, "edge-1", "Warning", "SyncLoadBalancerFailed", "load-balancer is currently being created").await?;
    give_address(&cluster, "edge-1", json!({"ip": ADDRESS})).await?;
    cluster.ready("service-web").await?;
    assert!(!cluster.ask(&["history"]).await?.contains("currently being created"));
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn with_ip_targets_a_port_waits_for_the_status_and_a_pod_for_its_registration() -> Result<()> {
    let cluster = start().await?;
    let annotations = json!({"service.beta.kubernetes.io/aws-load-balancer-security-groups": "sg-1"});
    let pool = shared("edge", json!({"provider": "aws-ip", "annotations": annotations}), json!({}));
    cluster.apply([pool, service("web", "edge", &["7000"])]).await?;
    let listing = |ports: &[u16]| {
        let ports: Vec<_> = ports.iter().map(|port| json!({"port": port, "protocol": "TCP"})).collect();
        json!({"hostname": "nlb.example", "ports": ports})
    };
    give_address(&cluster, "edge-1", listing(&[7000])).await?;
    cluster.ready("service-web").await?;
    cluster.apply([service("db", "edge", &["7001"])]).await?;
    cluster.run(pod("web-1", "web", &[]), "198.18.0.1").await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &["198.18.0.1:7000"]).await?;

    tokio::time::sleep(Duration::from_secs(170)).await;
    assert_eq!(condition(&cluster.get("portclaims", "service-db").await?, "Ready")["status"], "False");
    assert_eq!(condition(&cluster.get("portclaims", "service-web").await?, "BackendsRegistered")["status"], "False");
    give_address(&cluster, "edge-1", listing(&[7000, 7001])).await?;
    cluster.ready("service-db").await?;
    cluster.when("portclaims", "service-web", |claim| condition(claim, "BackendsRegistered").is_null()).await?;

    let about = json!({"kind": "TargetGroupBinding", "namespace": NAMESPACE, "name": "k8s-berthsys-edge1-0123456789"});
    let fields = json!({"spec": null, "involvedObject": about, "type": "Warning", "reason": "FailedReconcile", "message": "too many targets"});
    cluster.apply([object("v1", "Event", &own("binding.1"), Value::Null).with(fields)]).await?;
    cluster.event("edge-1", "FailedReconcile", "too many targets").await?;
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn a_declared_port_is_not_blamed_for_an_error_that_stands() -> Result<()> {
    let cluster = start().await?;
    cluster
        .apply([shared("edge", json!({"declarePorts": true}), json!({})), service("web", "edge", &["7000"])])
        .await?;
    give_address(&cluster, "edge-1", json!({"ip": ADDRESS})).await?;
    cluster.ready("service-web").await?;
    for _ in 0..4 {
        say(&cluster, "edge-1", "Warning", "SyncLoadBalancerFailed", "quota exceeded").await?;
    }
    cluster.warns("service-web", "DriverReachable", "quota exceeded").await?;
    cluster.apply([service("db", "edge", &["7001"])]).await?;
    tokio::time::sleep(Duration::from_secs(60)).await;
    cluster.shows("portclaims", "service-db", "DriverFailing", "quota exceeded").await?;
    cluster.ready("service-db").await?;
    cluster.finish().await
}
