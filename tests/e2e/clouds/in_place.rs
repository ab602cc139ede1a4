//! Taking a user's own Service onto an instance and off it, under each cloud's controller.

use super::controller::Kind;
use super::site::{PATIENT, Site, numbers, on_each, start};
use crate::support::manifests::{With, annotated};
use crate::support::*;

const ALIBABA: &str = "service.beta.kubernetes.io/alibaba-cloud-loadbalancer";

async fn is_restored(site: &Site<'_>, name: &str, kind: &str) -> Result<Value> {
    site.until("the Service to be restored", async || {
        let service = site.get(name).await?;
        ensure!(service["spec"]["type"] == kind && service["metadata"]["annotations"].is_null(), "it is {service}");
        Ok(service)
    })
    .await
}

#[apply(on_the_rig)]
async fn a_service_that_leaves_or_drops_a_port_strands_nothing() -> Result<()> {
    let cluster = start(&[PATIENT]).await?;
    on_each(&cluster, &Kind::ALL, "InPlace", async |site| {
        site.join("stays", &["80", "90"], &[80, 90]).await?;
        site.join("leaves", &["80"], &[81]).await?;
        site.has(&[&["80 stays", "81 leaves", "90 stays"]]).await?;

        site.patch("leaves", annotated(json!({"berth.dev/pool": null}))).await?;
        site.has(&[&["80 stays", "90 stays"]]).await?;
        let restored = is_restored(site, "leaves", "ClusterIP").await?;
        ensure!(numbers(&restored) == [80] && restored["metadata"]["finalizers"].is_null(), "it is {restored}");

        let kept = site.get("stays").await?["spec"]["ports"][0].take();
        site.patch("stays", json!({"spec": {"ports": [kept]}})).await?;
        site.has(&[&["80 stays"]]).await?;

        cluster.delete("services", &site.path("stays")).await?;
        site.has(&[]).await?;
        ensure!(site.cloud.account().backend_groups.is_empty());
        Ok(ensure!(site.harm().await.is_empty()))
    })
    .await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_move_waits_for_the_old_instance_to_let_go() -> Result<()> {
    let cluster = start(&[PATIENT]).await?;
    on_each(&cluster, &Kind::ALL, "InPlace", async |site| {
        site.join("web", &["80"], &[80]).await?;
        site.has(&[&["80 web"]]).await?;
        let node_port = site.get("web").await?["spec"]["ports"][0]["nodePort"].take();
        let serves_from = async |balancer: &str| {
            site.until("the move", async || {
                let claim = cluster.get("portclaims", &site.claim("web")).await?;
                let is_there = claim["status"]["endpoints"][0]["balancer"] == balancer;
                Ok(ensure!(is_there && condition(&claim, "Ready")["reason"] == "Serving", "it is {claim}"))
            })
            .await?;
            site.has(&[&["80 web"]]).await
        };

        site.drain(&format!("{}-1", site.name)).await?;
        if site.kind == Kind::Cce {
            site.warns("web", "Moved", "delete it and create it again").await?;
            site.has(&[&["80 web"], &[]]).await?;
            return Ok(ensure!(site.get("web").await?["spec"]["type"] == "LoadBalancer"));
        }
        serves_from(&format!("{}-2", site.name)).await?;

        let other = format!("{}-other", site.name);
        site.add_pool(&other, "InPlace").await?;
        site.patch("web", annotated(json!({"berth.dev/pool": other}))).await?;
        serves_from(&format!("{other}-1")).await?;
        ensure!(site.get("web").await?["spec"]["ports"][0]["nodePort"] == node_port);
        site.patch("web", annotated(json!({"berth.dev/pool": null}))).await?;
        is_restored(site, "web", "ClusterIP").await?;
        site.has(&[]).await
    })
    .await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn an_instance_that_the_cloud_bought_first_is_given_back() -> Result<()> {
    let cluster = start(&[PATIENT]).await?;
    on_each(&cluster, &[Kind::Alibaba, Kind::Tke], "InPlace", async |site| {
        // Berth has taken the claim, and has no instance for it yet, when the controller buys one.
        site.edit_pool(json!({"ports": {"from": 100, "to": 200}})).await?;
        let asks =
            json!({"metadata": {"annotations": {"berth.dev/exact-ports": "true"}}, "spec": {"type": "LoadBalancer"}});
        cluster.apply([site.service("web", &["80"]).with(asks)]).await?;
        site.warns("web", "Ready", "80").await?;
        site.has(&[&["80 web"]]).await?;
        let bought = site.cloud.account().instances[0].address.clone();
        site.patch("web", annotated(json!({"berth.dev/exact-ports": null}))).await?;

        site.has(&[&["100 web"]]).await?;
        cluster.event(&site.path("web"), "CloudMayHaveBought", &bought).await?;
        site.patch("web", annotated(json!({"berth.dev/pool": null}))).await?;
        is_restored(site, "web", "LoadBalancer").await?;
        site.has(&[&["80 web"]]).await
    })
    .await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_tenants_annotations_neither_change_the_instance_nor_lose_their_port() -> Result<()> {
    let cluster = start(&[PATIENT]).await?;
    let tags = annotated(json!({format!("{ALIBABA}-additional-resource-tags"): "team=a"}));
    let site = Site::new(&cluster, Kind::Alibaba, "InPlace").await?;
    cluster.apply([site.service("tagged", &["80"]).with(tags.clone())]).await?;
    cluster.shows("portclaims", &site.claim("tagged"), "UnsupportedTarget", "additional-resource-tags").await?;

    // Shifted to 444, its port would be plain TCP.
    site.join("first", &["80", "443"], &[80, 443]).await?;
    let https = annotated(json!({format!("{ALIBABA}-protocol-port"): "https:443"}));
    cluster.apply([site.service("tls", &["443"]).with(https.clone())]).await?;
    site.has(&[&["80 first", "443 first"], &["443 tls"]]).await?;

    // One that is placed already keeps its ports, and is told.
    site.join("late", &["443"], &[444]).await?;
    site.patch("late", https).await?;
    site.warns("late", "AnnotationsApply", "444").await?;
    site.patch("first", tags.clone()).await?;
    site.warns("first", "AnnotationsApply", "additional-resource-tags").await?;
    cluster.ready_on(&site.claim("first"), &[80, 443]).await?;
    cluster.ready_on(&site.claim("late"), &[444]).await?;

    let eip = annotated(json!({"kubernetes.io/elb.eip-id": "eip-1"}));
    for (kind, harmful) in [(Kind::Alibaba, tags), (Kind::HuaweiOpenSource, eip)] {
        let site = Site::new(&cluster, kind, "Delegate").await?;
        site.join("web", &["80"], &[80]).await?;
        let companion = site.carriers("web").await?.remove(0);
        let name = companion["metadata"]["name"].as_str().unwrap();
        let harmless = annotated(json!({"service.example/timeout": "5"}));
        site.patch(name, harmful.with(harmless.clone())).await?;
        let wanted = companion.clone().with(harmless)["metadata"]["annotations"].take();
        cluster.when("services", &site.path(name), |it| it["metadata"]["annotations"] == wanted).await?;
    }
    cluster.finish().await
}
