//! A pool's room, which counts its range, its cooling ports and its cordons.

use std::time::Duration;

use tokio::time::Instant;

use super::*;

/// Waits until kubectl, the metrics and the console's route all give this use, capacity and count of cooling ports.
async fn everywhere(cluster: &Cluster, wanted: [u64; 3]) -> Result<()> {
    wait_for(&format!("the figures {wanted:?}"), async || {
        let status = cluster.get("balancerpools", "edge").await?["status"].take();
        ensure!(
            ["used", "capacity", "cooling"].map(|field| &status[field])
                == wanted.each_ref().map(|it| json!(it)).each_ref(),
            "{status}"
        );
        Ok(())
    })
    .await?;
    for (name, wanted) in ["listeners_used", "listeners_capacity", "ports_cooling"].into_iter().zip(wanted) {
        assert_eq!(cluster.metric(&format!("berth_pool_{name}")).await?, wanted as f64, "{name}");
    }
    let shown = answer(cluster, &["state"]).await?["pools"][0].take();
    assert_eq!(["listeners", "max_listeners", "cooling"].map(|field| shown[field].as_u64()), wanted.map(Some));
    Ok(())
}

#[apply(on_the_rig)]
async fn a_small_range_with_cooling_ports_is_full_until_the_cooldown_is_lowered() -> Result<()> {
    let cluster =
        with_pool(json!({"create": {"max": 1}, "ports": {"from": 7000, "to": 7004, "blocked": [7002]}})).await?;
    everywhere(&cluster, [0, 4, 0]).await?;
    cluster.apply(["a", "b", "c", "d"].map(|name| service(name, "edge", &["7000"]))).await?;
    cluster.all_ready(4).await?;
    cluster.apply([service("late", "edge", &["7000"])]).await?;
    cluster
        .shows("portclaims", "service-late", "PoolFull", "the pool's range, 7000 to 7004, has no number left")
        .await?;

    for name in ["a", "b", "c"] {
        cluster.delete("services", name).await?;
    }
    everywhere(&cluster, [1, 1, 3]).await?;
    cluster.shows("portclaims", "service-late", "PoolFull", "have cooled down (its portCooldown)").await?;

    let lowered = Instant::now();
    cluster.patch("balancerpools", "edge", json!({"spec": {"portCooldown": "2s"}})).await?;
    cluster.ready("service-late").await?;
    assert!(lowered.elapsed() < Duration::from_secs(30), "{:?}", lowered.elapsed());
    everywhere(&cluster, [2, 4, 0]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_cordon_takes_its_slots_out_of_the_capacity_and_is_named() -> Result<()> {
    let cluster = with_pool(json!({"create": {"max": 1}})).await?;
    cluster.apply([service("first", "edge", &["7000"])]).await?;
    everywhere(&cluster, [1, 50, 0]).await?;
    cluster.ready("service-first").await?;
    cluster.patch("balancers", "edge-1", json!({"spec": {"unschedulable": true}})).await?;
    everywhere(&cluster, [1, 1, 0]).await?;
    cluster.apply([service("late", "edge", &["7000"])]).await?;
    cluster.shows("portclaims", "service-late", "PoolFull", "edge-1 would have room, but is cordoned").await?;
    cluster.patch("balancers", "edge-1", json!({"spec": {"unschedulable": false}})).await?;
    everywhere(&cluster, [2, 50, 0]).await?;
    cluster.finish().await
}
