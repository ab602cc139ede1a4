//! Listeners that a cloud's controller never makes, loses, gives to another or never removes.

use super::controller::Kind;
use super::site::{PATIENT, Site, on_each, replace, start};
use crate::support::manifests::{annotated, plain_service};
use crate::support::*;

const REPAIR: &str = "berth.dev/repair";

#[apply(on_the_rig)]
async fn nothing_is_published_before_the_cloud_has_the_listener() -> Result<()> {
    let mut cluster = start(&[PATIENT]).await?;
    for mode in ["Delegate", "InPlace"] {
        let site = Site::new(&cluster, Kind::Alibaba, mode).await?;
        cluster.apply([site.service("web", &["80"])]).await?;
        site.warns("web", "Ready", "the cloud's controller has yet to make its listeners").await?;
        assert_eq!(site.carriers("web").await?.len(), 1);
        assert!(site.get("web").await?["metadata"]["annotations"]["berth.dev/endpoints"].is_null());
        assert_eq!(items(&cluster.get("portclaims", &site.claim("web")).await?["status"]["endpoints"]).count(), 0);

        // Ranges that come meanwhile close the port before it has opened.
        site.patch("web", annotated(json!({"berth.dev/source-ranges": "10.0.0.0/8"}))).await?;
        wait_for("no Service to ask for the port", async || {
            Ok(ensure!(site.carriers("web").await?.iter().all(|it| it["spec"]["type"] != "LoadBalancer")))
        })
        .await?;
        site.patch("web", annotated(json!({"berth.dev/source-ranges": null}))).await?;
        site.ready_on(&site.claim("web"), &[80]).await?;
    }

    // The old companion outlasts the grace of a move for as long as the new listener is missing.
    let site = Site::new(&cluster, Kind::Tke, "Delegate").await?;
    site.join("web", &["80"], &[80]).await?;
    site.drain("tke-de-1").await?;
    wait_for("its new companion", async || Ok(ensure!(site.carriers("web").await?.len() == 2))).await?;
    let looks = site.cloud.account().calls("DescribeListeners");
    wait_for("many looks at the cloud", async || {
        Ok(ensure!(site.cloud.account().calls("DescribeListeners") > looks + 5))
    })
    .await?;
    assert_eq!(site.carriers("web").await?.len(), 2);
    assert_eq!(cluster.get("portclaims", &site.claim("web")).await?["status"]["endpoints"][0]["balancer"], "tke-de-1");
    site.until("the move", async || Ok(ensure!(cluster.get("balancers", "tke-de-1").await.is_err()))).await?;

    // A companion that is made again has to be served again.
    cluster.settled().await?;
    let companion = site.carriers("web").await?.remove(0);
    cluster.delete("services", &site.path(companion["metadata"]["name"].as_str().unwrap())).await?;
    site.warns("web", "Ready", "the cloud's controller has yet to serve").await?;
    site.let_controller_act().await?;
    site.ready_on(&site.claim("web"), &[80]).await?;

    // The cluster's copy knows that a listener is still awaited.
    cluster.apply([site.service("late", &["90"])]).await?;
    site.warns("late", "Ready", "yet to make its listeners").await?;
    let late = site.claim("late");
    drop(site);
    cluster.kill_berth().await?;
    cluster.lose_volume()?;
    cluster.start_berth().await?;
    cluster.tells(&["why", "service/tke-de/late"], "the cloud's controller has yet to make it").await?;
    assert_eq!(condition(&cluster.get("portclaims", &late).await?, "Ready")["status"], "False");
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_missing_listener_is_reported_and_asked_for_again() -> Result<()> {
    let cluster = start(&["--listener-grace=1s", "--drift-interval=2s"]).await?;
    let test = async |site: &Site<'_>| {
        cluster.apply([site.service("web", &["80"])]).await?;
        for _ in ["it never appears", "it is lost"] {
            site.warns("web", "Ready", "has no listener").await?;
            site.has(&[&["80 web"]]).await?;
            cluster.ready_on(&site.claim("web"), &[80]).await?;
            site.cloud.account().instances[0].listeners.clear();
        }
        // Berth keeps asking, since the answer to one request may be lost too.
        let asked = async || anyhow::Ok(site.carriers("web").await?[0]["metadata"]["annotations"][REPAIR].clone());
        let last = asked().await?;
        wait_for("Berth to ask for it", async || Ok(ensure!(asked().await? != last))).await?;
        let first = asked().await?;
        wait_for("Berth to ask again", async || Ok(ensure!(asked().await? != first))).await?;
        site.has(&[&["80 web"]]).await
    };
    tokio::try_join!(
        on_each(&cluster, &[Kind::Alibaba, Kind::Tke], "InPlace", test),
        on_each(&cluster, &[Kind::Alibaba, Kind::HuaweiOpenSource], "Delegate", test)
    )?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn without_the_guard_a_stolen_listener_is_given_back() -> Result<()> {
    let cluster = start(&["--listener-grace=1s"]).await?;
    for kind in [Kind::Alibaba, Kind::HuaweiOpenSource] {
        let site = Site::new(&cluster, kind, "InPlace").await?;
        site.join("victim", &["443"], &[443]).await?;
        site.join("web", &["80"], &[80]).await?;
        site.has(&[&["80 web", "443 victim"]]).await?;
        let steal = async |name: &str| {
            let mut ports = site.get("web").await?["spec"]["ports"].take();
            ports.as_array_mut().unwrap().push(json!({"name": name, "port": 443}));
            cluster.set_paused(true)?;
            site.patch("web", json!({"spec": {"ports": ports}})).await?;
            site.let_controller_act().await?;
            cluster.set_paused(false)?;
            Ok(ensure!(site.listeners() == [["80 web", "443 web"]]))
        };
        steal("tls").await?;
        site.has(&[&["80 web", "443 victim", "444 web"]]).await?;

        // With no room for its new port, the Service has to get off the instance.
        let kept = site.get("web").await?["spec"]["ports"][0].take();
        site.patch("web", json!({"spec": {"ports": [kept]}})).await?;
        site.has(&[&["80 web", "443 victim"]]).await?;
        // Berth must see the port go, or the next one would inherit its number.
        cluster.settled().await?;
        site.edit_pool(json!({"maxListeners": 2})).await?;
        steal("more").await?;
        site.until("the victim's listener", async || Ok(ensure!(site.listeners()[0].contains(&"443 victim".into()))))
            .await?;
        cluster.when("services", &site.path("web"), |web| web["spec"]["type"] == "NodePort").await?;
    }
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn what_only_a_person_can_mend_is_said() -> Result<()> {
    let cluster = start(&["--listener-grace=1s"]).await?;
    let site = Site::new(&cluster, Kind::Alibaba, "InPlace").await?;
    site.join("web", &["80"], &[80]).await?;
    site.has(&[&["80 web"]]).await?;
    // The controller cannot clean up after a Service that loses its annotations with its type.
    replace(&cluster, &plain_service(&site.path("web"), &["80"])).await?;
    site.let_controller_act().await?;
    let id = site.cloud.account().instances[0].id.clone();
    cluster.shows("balancerpools", &site.name, "DriverFailing", &format!("from {id} by hand")).await?;
    site.cloud.account().instances[0].listeners.clear();
    site.has(&[]).await?;

    let site = Site::new(&cluster, Kind::Alibaba, "Delegate").await?;
    let long = "a-name-that-leaves-alibaba-no-room";
    site.join(long, &["80"], &[80]).await?;
    site.until("its listener", async || Ok(ensure!(site.listeners()[0].len() == 1))).await?;
    let namespace = "a-namespace-that-leaves-no-room";
    cluster.plane.create_namespace(namespace).await?;
    cluster.apply([plain_service(&format!("{namespace}/web"), &["80"])]).await?;
    cluster.patch("services", &format!("{namespace}/web"), annotated(json!({"berth.dev/pool": site.name}))).await?;
    cluster.event("service-web", "NameTooLong", "25 characters").await?;
    cluster.finish().await
}
