//! A client that keeps sending after its pod has gone must not reach a stranger.

use std::time::Duration;

use tokio::time::Instant;

use super::*;

/// What kube-proxy needs, with room to spare.
const LONG_ENOUGH: Duration = Duration::from_secs(4);

fn arena(name: &str, pool: &str) -> Value {
    pod(name, "arena", &["7000/UDP"]).with(annotated(json!({"berth.dev/pool": pool})))
}

/// Waits until the port leads only to its Service's cluster IP, at this number.
async fn has_dead_end(cluster: &Cluster, port: &str, number: u16) -> Result<Instant> {
    let service = cluster.get("services", &own("edge-1")).await?;
    let dead_end = format!("{}:{number}", service["spec"]["clusterIP"].as_str().unwrap());
    leads_to(cluster, "edge-1", port, &[&dead_end]).await?;
    let slice = cluster.get(SLICES, &own(&format!("edge-1-{port}"))).await?;
    assert_eq!(slice["endpoints"][0]["conditions"]["ready"], true);
    Ok(Instant::now())
}

#[apply(on_the_rig)]
async fn a_udp_port_has_a_dead_end_for_a_while_after_its_last_pod() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([static_pool("edge", json!({})), service("dns", "edge", &["7000", "7000/UDP"])]).await?;
    cluster.run(pod("dns-1", "dns", &[]), "198.18.0.1").await?;
    leads_to(&cluster, "edge-1", "udp-7000", &["198.18.0.1:7000"]).await?;

    // A new pod does not wait for it.
    cluster.end_pod("dns-1").await?;
    let began = has_dead_end(&cluster, "udp-7000", 9).await?;
    cluster.run(pod("dns-2", "dns", &[]), "198.18.0.2").await?;
    leads_to(&cluster, "edge-1", "udp-7000", &["198.18.0.2:7000"]).await?;
    assert!(began.elapsed() < LONG_ENOUGH);

    cluster.end_pod("dns-2").await?;
    let began = has_dead_end(&cluster, "udp-7000", 9).await?;
    leads_to(&cluster, "edge-1", "tcp-7000", &[]).await?;
    assert!(began.elapsed() < LONG_ENOUGH);
    leads_to(&cluster, "edge-1", "udp-7000", &[]).await?;
    assert!((LONG_ENOUGH..LONG_ENOUGH * 2).contains(&began.elapsed()), "{:?}", began.elapsed());
    cluster.settled().await?;
    assert!(!cluster.ask(&["history", "-o", "json"]).await?.contains("balancer-repaired"));
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_released_port_keeps_its_dead_end_through_a_restart_and_before_its_balancer_goes() -> Result<()> {
    let mut cluster = start().await?;
    // Every number may be granted, so the dead end has to take one of them.
    cluster.apply([static_pool("edge", json!({"ports": {"from": 1, "to": 65535}}))]).await?;
    for (name, ip) in [("first", "198.18.0.1"), ("second", "198.18.0.2")] {
        cluster.run(arena(name, "edge"), ip).await?;
        cluster.ready(&format!("pod-{name}")).await?;
    }
    leads_to(&cluster, "edge-1", "udp-7001", &["198.18.0.2:7000"]).await?;

    cluster.end_pod("first").await?;
    has_dead_end(&cluster, "udp-7000", 65535).await?;
    cluster.kill_berth().await?;
    cluster.end_pod("second").await?;
    cluster.start_berth().await?;
    let restarted = has_dead_end(&cluster, "udp-7001", 65535).await?;
    has_dead_end(&cluster, "udp-7000", 65535).await?;
    wait_for("a port to leave the Service", async || {
        let service = cluster.get("services", &own("edge-1")).await;
        Ok(ensure!(!service.is_ok_and(|service| port_names(&service) == ["udp-7000", "udp-7001"])))
    })
    .await?;
    assert!(restarted.elapsed() >= LONG_ENOUGH, "{:?}", restarted.elapsed());
    cluster.gone("balancers", "edge-1").await?;
    assert!(cluster.list(SLICES).await?.iter().all(|slice| slice["metadata"]["namespace"] != NAMESPACE));
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_port_goes_on_cooling_after_its_balancer_and_its_pool() -> Result<()> {
    let mut cluster = start().await?;
    cluster.apply([static_pool("edge", json!({"portCooldown": "1m"})), service("old", "edge", &["7000"])]).await?;
    cluster.ready_on("service-old", &[7000]).await?;
    cluster.delete("services", "old").await?;
    let released = Instant::now();
    cluster.delete("balancerpools", "edge").await?;
    cluster.gone("balancerpools", "edge").await?;
    cluster.gone("services", &own("edge-1")).await?;
    cluster.start_berth().await?;

    let exact = annotated(json!({"berth.dev/exact-ports": "true"}));
    cluster.apply([static_pool("next", json!({})), service("shifting", "next", &["7000"])]).await?;
    assert_eq!(cluster.ready_on("service-shifting", &[7001]).await?[0].address, ADDRESS);
    cluster.apply([service("exact", "next", &["7000"]).with(exact)]).await?;
    cluster.shows("portclaims", "service-exact", "PortCooling", "7000/TCP").await?;
    cluster.tells(&["history", "--balancer", "next-1"], "takes over the cooldowns of 7000/TCP").await?;

    // The new balancer's object has the cooldown now.
    cluster.kill_berth().await?;
    cluster.lose_volume()?;
    cluster.start_berth().await?;
    cluster.ready_on("service-exact", &[7000]).await?;
    assert!(released.elapsed() >= Duration::from_mins(1), "{:?}", released.elapsed());
    cluster.finish().await
}
