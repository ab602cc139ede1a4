//! What providers need, and what they say.

use super::*;

pub(super) async fn give_address(cluster: &Cluster, service: &str, ingress: Value) -> Result<()> {
    cluster.when("services", &own(service), |_| true).await?;
    let status = json!({"status": {"loadBalancer": {"ingress": [ingress]}}});
    cluster.patch("services", &own(&format!("{service}/status")), status).await
}

pub(super) async fn say(cluster: &Cluster, service: &str, kind: &str, reason: &str, message: &str) -> Result<()> {
    let uid = cluster.get("services", &own(service)).await?["metadata"]["uid"].take();
    let about = json!({"kind": "Service", "namespace": NAMESPACE, "name": service, "uid": uid});
    let event = object("v1", "Event", &own(&format!("{service}.{}", fastrand::u32(..))), Value::Null);
    cluster
        .apply([event
            .with(json!({"spec": null, "involvedObject": about, "type": kind, "reason": reason, "message": message}))])
        .await
}

#[apply(on_the_rig)]
async fn a_providers_errors_reach_the_balancer_and_its_claims() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([shared("edge", json!({}), json!({})), service("web", "edge", &["7000"])]).await?;
    cluster.when("services", &own("edge-1"), |_| true).await?;
    say(&cluster, "edge-1", "Warning", "SyncLoadBalancerFailed", "quota exceeded").await?;
    cluster.shows("portclaims", "service-web", "DriverFailing", "SyncLoadBalancerFailed: quota exceeded").await?;
    give_address(&cluster, "edge-1", json!({"hostname": "edge.lb.example"})).await?;
    say(&cluster, "edge-1", "Normal", "EnsuredLoadBalancer", "").await?;
    assert_eq!(cluster.ready("service-web").await?[0].address, "edge.lb.example");

    // While the error stands, the open port stays open and says so, and a new one is not confirmed.
    say(&cluster, "edge-1", "Warning", "SyncLoadBalancerFailed", "too many rules").await?;
    cluster.shows("balancers", "edge-1", "DriverFailing", "too many rules").await?;
    cluster.warns("service-web", "DriverReachable", "too many rules").await?;
    cluster.apply([service("db", "edge", &["7001"])]).await?;
    cluster.shows("portclaims", "service-db", "DriverFailing", "too many rules").await?;
    say(&cluster, "edge-1", "Normal", "EnsuredLoadBalancer", "").await?;
    cluster.ready("service-db").await?;
    cluster.when("portclaims", "service-web", |claim| condition(claim, "DriverReachable").is_null()).await?;

    say(&cluster, "edge-1", "Warning", "deprecatedAnnotation", "rename it").await?;
    cluster.event("edge-1", "deprecatedAnnotation", "Service edge-1: rename it").await?;
    give_address(&cluster, "edge-1", json!({"hostname": "new.lb.example"})).await?;
    cluster
        .when("portclaims", "service-web", |claim| claim["status"]["endpoints"][0]["address"] == "new.lb.example")
        .await?;
    cluster.finish().await
}

#[tokio::test]
async fn presets_shape_the_service_and_a_pool_past_a_limit_is_refused() -> Result<()> {
    let cluster = start().await?;
    let aws =
        |declares| shared("aws", json!({"provider": "aws", "declarePorts": declares}), json!({"ports": {"to": 7099}}));
    cluster.apply([aws(true), service("dns", "aws", &["7005", "7005/UDP"])]).await?;
    cluster.shows("balancerpools", "aws", "InvalidSpec", "allows 50 ports on a balancer").await?;
    cluster.apply([aws(false)]).await?;
    give_address(&cluster, "aws-1", json!({"hostname": "nlb.example"})).await?;
    let stored = has_ports(&cluster, "aws-1", &["tcp-7005", "udp-7005"]).await?;
    let ports = &stored["spec"]["ports"];
    assert!(ports[0]["nodePort"].is_u64() && ports[0]["nodePort"] == ports[1]["nodePort"], "{ports}");
    assert_eq!(stored["spec"]["loadBalancerClass"], "service.k8s.aws/nlb");
    say(&cluster, "aws-1", "Normal", "SuccessfullyReconciled", "").await?;
    cluster.ready("service-dns").await?;
    cluster
        .patch("balancerpools", "aws", json!({"spec": {"driver": {"service": {"loadBalancerClass": "a.example/b"}}}}))
        .await?;
    cluster.shows("balancerpools", "aws", "InvalidSpec", "loadBalancerClass cannot change").await?;

    // With declared ports, a claim changes nothing that the provider watches.
    let metallb =
        json!({"provider": "metallb", "addresses": [ADDRESS], "declarePorts": true, "labels": {"team": "edge"}});
    cluster
        .apply([shared("lan", metallb, json!({"ports": {"blocked": [7003]}})), service("first", "lan", &["7000"])])
        .await?;
    give_address(&cluster, "lan-1", json!({"ip": ADDRESS})).await?;
    cluster.ready("service-first").await?;
    let before = cluster.get("services", &own("lan-1")).await?;
    assert_eq!(
        (port_names(&before).len(), &before["metadata"]["annotations"]["metallb.io/loadBalancerIPs"]),
        (98, &json!(ADDRESS))
    );
    cluster.apply([service("second", "lan", &["7000", "7010/UDP"])]).await?;
    cluster.ready_on("service-second", &[7001, 7010]).await?;
    cluster.delete("services", "first").await?;
    cluster.when("balancers", "lan-1", |balancer| balancer["status"]["used"] == 2).await?;
    assert_eq!(cluster.get("services", &own("lan-1")).await?, before);

    cluster
        .patch(
            "balancerpools",
            "lan",
            json!({"spec": {"driver": {"service": {"labels": null}}, "ports": {"to": 7005}}}),
        )
        .await?;
    let after = cluster.when("services", &own("lan-1"), |found| found["metadata"]["labels"]["team"].is_null()).await?;
    assert_eq!((port_names(&after).len(), port_names(&after).pop()), (11, Some("udp-7010")));
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn an_existing_service_is_shared_and_keeps_what_it_had() -> Result<()> {
    let cluster = start().await?;
    let theirs =
        json!({"type": "LoadBalancer", "selector": {"app": "ingress"}, "ports": [{"name": "https", "port": 7000}]});
    cluster.apply([object("v1", "Service", &own("front"), theirs)]).await?;
    give_address(&cluster, "front", json!({"ip": ADDRESS})).await?;
    let adopting = |name, handle| {
        shared(name, json!({"provider": "metallb"}), json!({"existing": [handle]}))
            .with(json!({"spec": {"create": null}}))
    };
    cluster.apply([adopting("edge", json!({"name": "front"})), service("web", "edge", &["7000"])]).await?;
    cluster.shows("portclaims", "service-web", "DriverFailing", "has a selector").await?;
    cluster.patch("services", &own("front"), json!({"spec": {"selector": null}})).await?;

    assert_eq!(cluster.ready_on("service-web", &[7001]).await?[0].address, ADDRESS);
    has_ports(&cluster, "front", &["https", "tcp-7001"]).await?;
    let listing = annotated(json!({"berth.dev/source-ranges": "192.0.2.0/24"}));
    cluster.apply([service("admin", "edge", &["7002"]).with(listing)]).await?;
    cluster.shows("portclaims", "service-admin", "NoRoomForRanges", "the same source ranges").await?;
    cluster.apply([adopting("rival", json!({"id": "front"})), service("db", "rival", &["7001"])]).await?;
    cluster.when("balancerpools", "rival", |pool| condition(pool, "Ready")["status"] == "False").await?;
    for service in ["admin", "db", "web"] {
        cluster.delete("services", service).await?;
    }
    cluster.delete("balancerpools", "rival").await?;
    cluster.delete("balancerpools", "edge").await?;
    cluster.gone("balancerpools", "edge").await?;
    has_ports(&cluster, "front", &["https"]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn an_address_that_passes_to_another_balancer_keeps_its_past() -> Result<()> {
    let cluster = start().await?;
    let socket = format!("{ADDRESS}:7000");
    let open = async |name: &str| {
        cluster.apply([shared(name, json!({}), json!({})), service(name, name, &["7000"])]).await?;
        give_address(&cluster, &format!("{name}-1"), json!({"ip": ADDRESS})).await?;
        cluster.ready(&format!("service-{name}")).await
    };
    open("first").await?;
    let then = cluster.metric("berth_log_sequence").await?.to_string();
    give_address(&cluster, "first-1", json!({"ip": "203.0.113.8"})).await?;
    cluster.tells(&["why", "service/default/first"], &format!("has changed from {ADDRESS} to 203.0.113.8")).await?;
    open("second").await?;

    for (moment, owner) in [(then.as_str(), "first"), ("now", "second")] {
        let who = cluster.ask(&["who", &socket, "--at", moment]).await?;
        assert!(who.contains(&format!("was held by service/default/{owner}.")), "{who}");
    }
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn claims_are_shown_the_public_address_and_may_name_any() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([shared("edge", json!({}), json!({})), service("web", "edge", &["7000"])]).await?;
    give_address(&cluster, "edge-1", json!({"ip": "10.0.10.4"})).await?;
    assert_eq!(cluster.ready("service-web").await?[0].address, "10.0.10.4");
    let ingress = ["10.0.10.4", "2001:db8::1", ADDRESS].map(|ip| json!({"ip": ip}));
    cluster.patch("services", &own("edge-1/status"), json!({"status": {"loadBalancer": {"ingress": ingress}}})).await?;
    cluster.when("portclaims", "service-web", |claim| claim["status"]["endpoints"][0]["address"] == ADDRESS).await?;

    cluster
        .apply([service("db", "edge", &["7001"]).with(annotated(json!({"berth.dev/address": "10.0.10.4"})))])
        .await?;
    assert_eq!(cluster.ready("service-db").await?[0].balancer, "edge-1");
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn an_existing_service_whose_port_has_no_name_is_refused_and_left_as_it_is() -> Result<()> {
    let cluster = start().await?;
    cluster
        .apply([object("v1", "Service", &own("front"), json!({"type": "LoadBalancer", "ports": [{"port": 443}]}))])
        .await?;
    give_address(&cluster, "front", json!({"ip": ADDRESS})).await?;
    let before = cluster.get("services", &own("front")).await?;
    let pool = shared("edge", json!({"declarePorts": true}), json!({"create": null, "existing": [{"name": "front"}]}));
    cluster.apply([pool, service("web", "edge", &["7000"])]).await?;
    cluster.shows("portclaims", "service-web", "DriverFailing", "has a port without a name").await?;
    assert_eq!(cluster.get("services", &own("front")).await?, before);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn on_cilium_one_slice_names_every_port_that_leads_to_a_pod() -> Result<()> {
    let cluster = start().await?;
    let written = |name, port| claim(name, "edge", "web", json!({"ports": [{"port": 7000, "externalPort": port}]}));
    let pool = shared("edge", json!({"provider": "cilium"}), json!({}));
    cluster.apply([pool, plain_service("web", &["7000"]), written("high", 7005)]).await?;
    cluster.run(pod("web-1", "web", &[]), "198.18.0.1").await?;
    give_address(&cluster, "edge-1", json!({"ip": ADDRESS})).await?;
    let one_slice_names = async |wanted: &[&str]| {
        wait_for("one slice with the pod", async || {
            let mut slices = cluster.list(SLICES).await?;
            slices
                .retain(|slice| slice["metadata"]["namespace"] == NAMESPACE && items(&slice["endpoints"]).count() > 0);
            let names: Vec<Vec<_>> =
                slices.iter().map(|it| items(&it["ports"]).map(|it| &it["name"]).collect()).collect();
            Ok(ensure!(json!(names) == json!([wanted]), "they name {names:?}"))
        })
        .await
    };
    one_slice_names(&["tcp-7005"]).await?;
    cluster.apply([written("low", 7001)]).await?;
    one_slice_names(&["tcp-7005", "tcp-7001"]).await?;
    cluster.ready("low").await?;
    cluster.delete("portclaims", "high").await?;
    one_slice_names(&["tcp-7001"]).await?;
    assert!(!cluster.ask(&["history"]).await?.contains("differed from the log"));
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_status_that_keeps_being_emptied_is_reported() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([static_pool("edge", json!({})), service("web", "edge", &["7000"])]).await?;
    cluster.ready("service-web").await?;
    for _ in 0..3 {
        cluster
            .patch("services", &own("edge-1/status"), json!({"status": {"loadBalancer": {"ingress": null}}}))
            .await?;
        cluster.when("services", &own("edge-1"), |it| it["status"]["loadBalancer"]["ingress"].is_array()).await?;
    }
    cluster.warns("service-web", "DriverReachable", "keeps emptying the status").await?;
    cluster.finish().await
}
