//! Instances that a pool's edit, or the cloud itself, puts out of Berth's reach.

use std::time::Duration;

use super::controller::Kind;
use super::site::{PATIENT, Site, add_pool, on_each, start};
use super::stand_in::{Cloud, StandIn};
use crate::support::manifests::{secret, service};
use crate::support::*;

async fn edit_driver(site: &Site<'_>, fields: Value) -> Result<()> {
    let driver = format!("{:?}", site.cloud.cloud).to_lowercase();
    site.cluster.patch("balancerpools", &site.name, json!({"spec": {"driver": {driver: fields}}})).await
}

#[apply(on_the_rig)]
async fn no_edit_of_a_pool_forgets_an_instance_or_orders_it_twice() -> Result<()> {
    let cluster = start(&[PATIENT]).await?;
    on_each(&cluster, &[Kind::Alibaba, Kind::Cce, Kind::Tke], "Delegate", async |site| {
        let (pool, other) = (site.name.as_str(), StandIn::start(site.cloud.cloud));
        other.account().key_id = "dummy-other-key-id".into();
        cluster.apply([secret(&format!("{pool}-other"), json!(other.credentials()))]).await?;
        let elsewhere = json!({"secretName": format!("{pool}-other"), "endpoint": other.url});
        let back = json!({"secretName": pool, "endpoint": site.cloud.url, "region": "test-2"});

        // A mistake can be mended until there is an instance.
        site.cloud.account().limits.instances = 0;
        cluster.apply([site.service("web", &["80"])]).await?;
        cluster.shows("balancerpools", pool, "DriverFailing", "refused").await?;
        edit_driver(site, json!({"region": "test-2"})).await?;
        let is_taken = |it: &Value| it["status"].to_string().contains("test-2");
        cluster.when("balancers", &format!("{pool}-1"), is_taken).await?;
        cluster.delete("services", &site.path("web")).await?;
        cluster.gone("balancers", &format!("{pool}-1")).await?;
        let balancer = format!("{pool}-2");

        site.cloud.account().limits.creation_time = Duration::from_secs(6);
        site.cloud.account().limits.instances = 1;
        cluster.apply([site.service("web", &["80"])]).await?;
        site.has(&[&[]]).await?;
        edit_driver(site, elsewhere.clone()).await?;
        cluster.event(pool, "InvalidSpec", "is being created").await?;
        edit_driver(site, back.clone()).await?;
        site.has(&[&["80 web"]]).await?;

        edit_driver(site, json!({"region": "test-3"})).await?;
        cluster.shows("balancerpools", pool, "InvalidSpec", "region cannot change from test-2").await?;
        if site.cloud.cloud == Cloud::Huawei {
            edit_driver(site, json!({"region": "test-2", "projectId": "p2"})).await?;
            cluster.shows("balancerpools", pool, "InvalidSpec", "projectId cannot change").await?;
            edit_driver(site, json!({"projectId": "p1", "controller": "openSource"})).await?;
            cluster.shows("balancerpools", pool, "InvalidSpec", "controller cannot change").await?;
            edit_driver(site, json!({"controller": "cce"})).await?;
        }

        // Another account's keys find nothing, which proves nothing.
        edit_driver(site, back.clone()).await?;
        edit_driver(site, elsewhere).await?;
        cluster.when("balancers", &balancer, |it| it["status"].to_string().contains(&other.url)).await?;
        cluster.delete("services", &site.path("web")).await?;
        site.has(&[&[]]).await?;
        cluster.shows("balancerpools", pool, "DriverFailing", "another access key").await?;
        site.cloud.account().instances.clear();
        edit_driver(site, back).await?;
        cluster.event(pool, "BalancerNotFound", "counts as deleted").await?;
        cluster.gone("balancers", &balancer).await?;
        Ok(ensure!(other.account().writes() == 0))
    })
    .await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_locked_instance_is_reported_and_takes_no_new_claim() -> Result<()> {
    let cluster = start(&[PATIENT, "--drift-interval=1s"]).await?;
    let test = async |site: &Site<'_>| {
        let balancer = format!("{}-1", site.name);
        site.edit_pool(json!({"create": {"max": 1}})).await?;
        site.join("web", &["80"], &[80]).await?;
        site.cloud.account().instances[0].is_locked = true;
        cluster.shows("portclaims", &site.claim("web"), "BalancerOutOfService", &balancer).await?;
        cluster.shows("balancers", &balancer, "DriverFailing", "out of service").await?;
        cluster.apply([site.service("new", &["80"])]).await?;
        cluster.shows("portclaims", &site.claim("new"), "PoolFull", "").await?;

        site.cloud.account().instances[0].is_locked = false;
        cluster.ready_on(&site.claim("web"), &[80]).await?;
        site.ready_on(&site.claim("new"), &[81]).await.map(drop)
    };
    tokio::try_join!(
        on_each(&cluster, &[Kind::Alibaba, Kind::Cce], "Delegate", test),
        on_each(&cluster, &[Kind::Tke], "Direct", test)
    )?;
    let history = cluster.tells(&["history"], "Berth sends no new claims to").await?;
    assert!(history.contains("has lifted its cordon") && !history.contains("an operator set"), "{history}");
    assert!(history.contains("Berth will ask the cloud's controller to open 80/TCP"), "{history}");
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn an_order_that_only_a_killed_berth_knew_of_is_not_repeated() -> Result<()> {
    let mut cluster = start(&[PATIENT]).await?;
    let cloud = StandIn::start(Cloud::Huawei);
    cloud.account().limits.instances = 0;
    add_pool(&cluster, "edge", &cloud, json!({"mode": "Delegate"})).await?;
    cluster.apply([service("web", "edge", &["80"])]).await?;
    cluster.shows("balancerpools", "edge", "DriverFailing", "refused").await?;

    // Nothing in the log says whether one more order went out just before the end.
    cluster.kill_berth().await?;
    cloud.account().limits.instances = 1;
    cluster.start_berth().await?;
    cluster.tells(&["why", "balancer/edge-1"], "whether an earlier order made an instance").await?;
    assert!(cloud.account().instances.is_empty());
    cluster.finish().await
}
