//! Every refusal shows on what waits for it, and holds up no other tenant.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use berth_rig::{Faults, REFUSAL};
use tokio::time::{Instant, sleep};

use super::*;

fn refuse(cluster: &Cluster, path: &'static str) {
    cluster.change_faults(|faults| faults.refused_writes.extend([path]));
}

fn heal(cluster: &Cluster) {
    cluster.change_faults(|faults| *faults = Faults::default());
}

/// Counts Berth's writes whose path has `part`.
fn count_writes(cluster: &Cluster, part: &'static str) -> Arc<AtomicUsize> {
    let count = Arc::new(AtomicUsize::new(0));
    let counted = count.clone();
    cluster.machine().tap(move |sent| {
        counted.fetch_add(usize::from(sent.method != "GET" && sent.path.contains(part)), Ordering::Relaxed);
    });
    count
}

#[apply(only_on_the_rig)]
async fn a_namespace_whose_writes_hang_holds_up_no_other() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([webhook_pool(&cluster)]).await?;
    cluster.plane.create_namespace("slow").await?;
    cluster.change_faults(|faults| faults.hanging_writes.extend(["/namespaces/slow/"]));
    cluster.apply_many((0..30).map(|index| service(&format!("slow/app{index}"), "edge", &["7000"]))).await?;
    wait_for("their listeners", async || Ok(ensure!(cluster.driver.listeners().len() == 30))).await?;

    let asked = Instant::now();
    join(&cluster, "web", 1).await?;
    assert!(asked.elapsed() < Duration::from_secs(2), "it took {:?}", asked.elapsed());
    cluster.tells(&["state"], "no answer from the API server").await?;
    // Also for those whose writes have yet to be tried.
    let seen = Instant::now();
    for index in 0..30 {
        cluster.tells(&["why", &format!("service/slow/app{index}")], "no answer from the API server").await?;
    }
    assert!(seen.elapsed() < Duration::from_secs(10), "it took {:?}", seen.elapsed());
    heal(&cluster);
    cluster.all_ready(31).await?;
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn berth_starts_and_serves_while_three_requests_of_ten_are_refused() -> Result<()> {
    let mut cluster = start().await?;
    cluster.change_faults(|faults| (faults.throttled_percent, faults.retry_after) = (30, Some(1)));
    cluster.apply([service_pool()]).await?;
    for host in 1..=6 {
        cluster.start_berth().await?;
        join(&cluster, &format!("app{host}"), host).await?;
    }
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn no_write_is_repeated_sooner_than_the_server_has_asked() -> Result<()> {
    let cluster =
        Cluster::start(Setup { without_kubelet: true, args: &["--lease-duration=60s"], ..Setup::default() }).await?;
    cluster.apply([service_pool()]).await?;
    join(&cluster, "web", 1).await?;
    cluster.settled().await?;
    let writes = count_writes(&cluster, "/endpointslices");
    cluster.change_faults(|faults| (faults.throttled_percent, faults.retry_after) = (100, Some(5)));
    for host in 2..42 {
        cluster.run(pod(&format!("web-{host}"), "web", &[]), &format!("198.18.0.{host}")).await?;
        sleep(Duration::from_millis(375)).await;
    }
    assert!((1..=4).contains(&writes.load(Ordering::Relaxed)), "{writes:?} writes in 15 s");
    heal(&cluster);
    let has_all = |slice: &Value| items(&slice["endpoints"]).count() == 41;
    cluster.when(SLICES, &format!("{NAMESPACE}/edge-1-tcp-7000"), has_all).await?;
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn a_refused_write_shows_on_all_that_waits_for_it() -> Result<()> {
    let cluster = start().await?;
    refuse(&cluster, "/balancers");
    cluster.apply([webhook_pool(&cluster), service("web", "edge", &["7000"])]).await?;
    cluster.shows("portclaims", "service-web", "WriteRefused", REFUSAL).await?;
    cluster.shows("balancerpools", "edge", "WriteRefused", "Balancer edge-1").await?;

    heal(&cluster);
    refuse(&cluster, "/namespaces/default/services");
    cluster.warns("service-web", "Written", REFUSAL).await?;
    cluster.ready("service-web").await?;
    cluster.tells(&["why", "service/default/web"], "Berth cannot write Service default/web").await?;
    heal(&cluster);
    cluster.when("portclaims", "service-web", |claim| condition(claim, "Written").is_null()).await?;
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn a_port_whose_slice_cannot_be_put_back_says_so() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([service_pool()]).await?;
    join(&cluster, "web", 1).await?;
    refuse(&cluster, "/endpointslices");
    cluster.delete(SLICES, &format!("{NAMESPACE}/edge-1-tcp-7000")).await?;
    cluster.warns("service-web", "BackendsRegistered", REFUSAL).await?;
    heal(&cluster);
    cluster.when("portclaims", "service-web", |claim| condition(claim, "BackendsRegistered").is_null()).await?;
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn a_tenant_that_may_have_no_port_claims_holds_up_no_drain() -> Result<()> {
    let cluster = start().await?;
    refuse(&cluster, "/portclaims");
    cluster.apply([webhook_pool(&cluster), service("web", "edge", &["7000"])]).await?;
    cluster.event("web", "WriteRefused", REFUSAL).await?;
    cluster.tells(&["why", "service/default/web"], "Berth cannot write PortClaim default/service-web").await?;
    set_drain(&cluster, true).await?;
    moves_to(&cluster, "edge-2").await?;
    cluster.gone("balancers", "edge-1").await?;
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn a_move_that_waits_says_why_follows_its_pods_and_can_be_cancelled() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([service_pool()]).await?;
    let endpoints = join(&cluster, "web", 1).await?;
    refuse(&cluster, "/namespaces/berth-system/services");
    set_drain(&cluster, true).await?;
    cluster.warns("service-web", "Moved", REFUSAL).await?;
    cluster.run(pod("web-2", "web", &[]), "198.18.0.2").await?;
    let has_both = |slice: &Value| items(&slice["endpoints"]).count() == 2;
    cluster.when(SLICES, &format!("{NAMESPACE}/edge-1-tcp-7000"), has_both).await?;

    set_drain(&cluster, false).await?;
    assert_eq!(cluster.ready("service-web").await?, endpoints);
    cluster.tells(&["why", "service/default/web"], "stays on edge-1").await?;
    heal(&cluster);
    cluster.gone("balancers", "edge-2").await?;
    assert_eq!(cluster.ready("service-web").await?, endpoints);
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn berth_backs_off_from_a_status_that_something_keeps_wiping() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([webhook_pool(&cluster)]).await?;
    join(&cluster, "web", 1).await?;
    let writes = count_writes(&cluster, "/portclaims/service-web/status");
    for _ in 0..300 {
        cluster.patch("portclaims", "default/service-web/status", json!({"status": {"ports": null}})).await?;
        sleep(Duration::from_millis(200)).await;
    }
    assert!((5..=15).contains(&writes.load(Ordering::Relaxed)), "{writes:?} writes in a minute");
    cluster.tells(&["why", "service/default/web"], "something else keeps undoing it").await?;
    cluster.finish().await
}
