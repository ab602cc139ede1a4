//! Berth on the clouds' stand-ins, in each mode.

use super::controller::{Controller, Kind};
use super::site::{PATIENT, Site, add_pool, numbers, ready_under, replace};
use super::stand_in::{Cloud, StandIn};
use crate::support::manifests::{With, annotated, claim, plain_service, pod, service};
use crate::support::*;

async fn start(api_server_flags: &'static [&'static str]) -> Result<Cluster> {
    Cluster::start(Setup { without_kubelet: true, api_server_flags, args: &[PATIENT], ..Setup::default() }).await
}

/// Lets a controller work until the cloud's instances have these listeners between them.
async fn reconcile(controller: &mut Controller, cluster: &Cluster, cloud: &StandIn, wanted: &[&str]) -> Result<()> {
    wait_for(&format!("the listeners {wanted:?}"), async || {
        controller.catch_up(cluster, cloud).await?;
        let account = cloud.account();
        let mut found: Vec<_> = account.instances.iter().flat_map(|instance| &instance.listeners).collect();
        found.sort_by_key(|listener| (listener.port, &listener.protocol));
        let found: Vec<_> = found.iter().map(|listener| format!("{}/{}", listener.port, listener.protocol)).collect();
        Ok(ensure!(found == wanted, "they are {found:?}"))
    })
    .await
}

async fn companions(cluster: &Cluster, claim: &str) -> Result<Vec<Value>> {
    let mut services = cluster.list("services").await?;
    services.retain(|service| service["metadata"]["annotations"]["berth.dev/claim"] == claim);
    Ok(services)
}

async fn the_port_waits_for_the_controller(cluster: &Cluster, tke: &mut Controller, cloud: &StandIn) -> Result<()> {
    let companion = companions(cluster, "service/default/tencent-b").await?.remove(0);
    cluster.delete("services", "tencent-b").await?;
    cluster.gone("services", companion["metadata"]["name"].as_str().unwrap()).await?;
    wait_for("Berth to wait for the cloud", async || {
        let history = cluster.ask(&["history", "--port=54"]).await?;
        ensure!(history.contains("controller has yet to remove the listener"), "{history}");
        Ok(())
    })
    .await?;
    assert_eq!(cluster.get("balancers", "tencent-1").await?["status"]["used"], 3);
    reconcile(tke, cluster, cloud, &["53/TCP", "53/UDP"]).await?;
    cluster.when("balancers", "tencent-1", |balancer| balancer["status"]["used"] == 2).await?;
    Ok(())
}

#[apply(on_the_rig)]
async fn delegate_keeps_a_companion_on_each_cloud() -> Result<()> {
    let cluster = start(&["--service-node-port-range=30000-30023"]).await?;
    let mut controllers = [Kind::Tke, Kind::Alibaba, Kind::Cce].map(|kind| Controller::new(kind, "default"));
    let clouds = [Cloud::Tencent, Cloud::Alibaba, Cloud::Huawei].map(StandIn::start);
    let policies = [("tencent", "Local"), ("alibaba", "Local"), ("huawei", "Cluster")];
    for (((name, policy), cloud), controller) in policies.into_iter().zip(&clouds).zip(&mut controllers) {
        let (first, second) = (format!("{name}-a"), format!("{name}-b"));
        add_pool(&cluster, name, cloud, json!({"mode": "Delegate", "portCooldown": "0s"})).await?;
        cluster.apply([service(&first, name, &["53", "53/UDP"])]).await?;
        ready_under(controller, &cluster, cloud, &format!("service-{first}"), &[53, 53]).await?;
        let ports = json!([{"port": 53, "targetPort": "dns", "appProtocol": "dns"}]);
        cluster.apply([service(&second, name, &[]).with(json!({"spec": {"ports": ports}}))]).await?;
        let endpoints = ready_under(controller, &cluster, cloud, &format!("service-{second}"), &[54]).await?;
        assert_eq!(endpoints[0].address, cloud.account().instances[0].address);
        reconcile(controller, &cluster, cloud, &["53/TCP", "53/UDP", "54/TCP"]).await?;

        let spec = companions(&cluster, &format!("service/default/{second}")).await?.remove(0)["spec"].take();
        assert_eq!((&spec["selector"]["app"], &spec["externalTrafficPolicy"]), (&json!(second), &json!(policy)));
        assert_eq!((&spec["ports"][0]["targetPort"], &spec["ports"][0]["appProtocol"]), (&json!("dns"), &json!("dns")));
        let own = cluster.get("services", &second).await?;
        assert_eq!((&own["spec"]["type"], numbers(&own)), (&json!("ClusterIP"), vec![53]));
        if cloud.cloud == Cloud::Tencent {
            the_port_waits_for_the_controller(&cluster, controller, cloud).await?;
        }
    }

    // A written claim, whose companion comes back when someone deletes it.
    let exact = json!({"ports": [{"port": 80, "externalPort": 54}]});
    cluster.apply([plain_service("web", &["80", "81"]), claim("web", "tencent", "web", exact)]).await?;
    ready_under(&mut controllers[0], &cluster, &clouds[0], "web", &[54]).await?;
    let old = companions(&cluster, "portclaim/default/web").await?.remove(0)["metadata"].take();
    let name = old["name"].as_str().unwrap();
    cluster.delete("services", name).await?;
    cluster.when("services", name, |new| new["metadata"]["uid"] != old["uid"] && numbers(new) == [54]).await?;
    cluster.delete("portclaims", "web").await?;
    cluster.gone("services", name).await?;

    let many: Vec<_> = (1000..1030).map(|port| port.to_string()).collect();
    cluster.apply([service("big", "alibaba", &many.iter().map(String::as_str).collect::<Vec<_>>())]).await?;
    cluster.shows("portclaims", "service-big", "ServiceRefused", "range is full").await?;
    assert!(cluster.get("services", "big").await?["metadata"]["annotations"]["berth.dev/endpoints"].is_null());

    for (name, cloud) in [("direct-alibaba", &clouds[1]), ("direct-huawei", &clouds[2])] {
        add_pool(&cluster, name, cloud, json!({})).await?;
        cluster.shows("balancerpools", name, "InvalidSpec", "cannot serve mode Direct").await?;
    }
    add_pool(&cluster, "named", &clouds[0], json!({"mode": "Delegate", "existing": [{"name": "edge"}]})).await?;
    cluster.shows("balancerpools", "named", "InvalidSpec", "needs an id").await?;
    add_pool(&cluster, "locked-out", &clouds[0], json!({"mode": "Delegate"})).await?;
    clouds[0].account().key_secret = "rotated".into();
    cluster.apply([service("locked-out", "locked-out", &["80"])]).await?;
    cluster.shows("portclaims", "service-locked-out", "DriverFailing", "AuthFailure").await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn in_place_rewrites_and_restores() -> Result<()> {
    let (mut cluster, cloud) = (start(&[]).await?, StandIn::start(Cloud::Alibaba));
    let mut alibaba = Controller::new(Kind::Alibaba, "default");
    add_pool(&cluster, "edge", &cloud, json!({"mode": "InPlace"})).await?;
    cluster.apply([service("first", "edge", &["80", "443"])]).await?;
    ready_under(&mut alibaba, &cluster, &cloud, "service-first", &[80, 443]).await?;
    let ports = json!([
        {"name": "web", "port": 80, "targetPort": "http", "nodePort": 30080, "appProtocol": "http"},
        {"name": "tls", "port": 443, "targetPort": 8443, "nodePort": 30443},
        {"name": "quic", "port": 443, "targetPort": 8443, "nodePort": 30443, "protocol": "UDP"},
    ]);
    let second = service("second", "edge", &[]).with(json!({"spec": {"type": "NodePort", "ports": ports}}));
    cluster.apply([second.clone()]).await?;
    ready_under(&mut alibaba, &cluster, &cloud, "service-second", &[81, 444, 444]).await?;
    let rewritten = cluster.get("services", "second").await?;
    assert_eq!(rewritten["spec"]["externalTrafficPolicy"], "Local");
    for (index, port) in [81, 444, 444].into_iter().enumerate() {
        let expected = json!({"protocol": "TCP"}).with(ports[index].clone()).with(json!({"port": port}));
        assert_eq!(rewritten["spec"]["ports"][index], expected);
    }
    reconcile(&mut alibaba, &cluster, &cloud, &["80/TCP", "81/TCP", "443/TCP", "444/TCP", "444/UDP"]).await?;
    cluster.settled().await?;
    // For each Service, one write rewrites it, and one publishes its endpoints once the cloud has the listeners.
    assert_eq!(cluster.metric("berth_api_writes_total{resource=\"services\",outcome=\"done\"").await?, 4.0);

    // Neither the original, nor a forged account of it, moves a port or takes another's.
    replace(&cluster, &second).await?;
    cluster.when("services", "second", |service| numbers(service) == [81, 444, 444]).await?;
    let forged = cluster.get("services", "first").await?["metadata"]["annotations"].take();
    cluster.apply([service("copy", "edge", &["80"]).with(annotated(forged))]).await?;
    ready_under(&mut alibaba, &cluster, &cloud, "service-copy", &[82]).await?;

    // What it was outlives the log.
    cluster.settled().await?;
    let before = cluster.get("services", "second").await?;
    cluster.kill_berth().await?;
    cluster.lose_volume()?;
    cluster.start_berth().await?;
    cluster.settled().await?;
    assert_eq!(cluster.get("services", "second").await?, before);
    cluster.patch("services", "second", annotated(json!({"berth.dev/pool": null}))).await?;
    reconcile(&mut alibaba, &cluster, &cloud, &["80/TCP", "82/TCP", "443/TCP"]).await?;
    let restored = cluster.when("services", "second", |service| numbers(service) == [80, 443, 443]).await?;
    assert_eq!(
        (&restored["spec"]["type"], &restored["spec"]["ports"][0]["nodePort"]),
        (&json!("NodePort"), &json!(30080))
    );
    assert_eq!(restored["spec"]["externalTrafficPolicy"], "Cluster");
    assert_eq!(restored["metadata"]["annotations"], Value::Null);
    cluster.when("balancers", "edge-1", |balancer| balancer["status"]["used"] == 3).await?;

    cluster.delete("services", "copy").await?;
    reconcile(&mut alibaba, &cluster, &cloud, &["80/TCP", "443/TCP"]).await?;

    // A written claim rewrites its target, which may gain a port, until the claim goes.
    cluster.apply([plain_service("written", &["80"]), claim("written", "edge", "written", json!({}))]).await?;
    ready_under(&mut alibaba, &cluster, &cloud, "written", &[83]).await?;
    let kept = cluster.get("services", "written").await?["spec"]["ports"][0].take();
    cluster.patch("services", "written", json!({"spec": {"ports": [kept, {"name": "tls", "port": 443}]}})).await?;
    cluster.when("services", "written", |written| numbers(written) == [83, 445]).await?;
    ready_under(&mut alibaba, &cluster, &cloud, "written", &[83, 445]).await?;
    assert_eq!(numbers(&cluster.get("services", "written").await?), [83, 445]);
    cluster.delete("portclaims", "written").await?;
    reconcile(&mut alibaba, &cluster, &cloud, &["80/TCP", "443/TCP"]).await?;
    cluster.when("services", "written", |it| it["spec"]["type"] == "ClusterIP" && numbers(it) == [80, 443]).await?;

    let narrowed = service("narrowed", "edge", &["1", "2"]).with(annotated(json!({"berth.dev/ports": "1"})));
    let guarded = json!({"spec": {"type": "LoadBalancer", "loadBalancerSourceRanges": ["10.0.0.0/8"]}});
    cluster.apply([narrowed, service("guarded", "edge", &["3"]).with(guarded)]).await?;
    cluster.shows("portclaims", "service-narrowed", "UnsupportedTarget", "each must be claimed").await?;
    cluster.shows("portclaims", "service-guarded", "NotEnforceable", "sourceRanges").await?;
    assert!(cluster.get("services", "guarded").await?["metadata"]["annotations"]["berth.dev/claim"].is_null());
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn the_traffic_policy_suits_the_cloud_and_an_upgrade_rewrites_nothing() -> Result<()> {
    const POLICY: &str = "berth.dev/external-traffic-policy";
    const ORIGINAL: &str = "berth.dev/original";
    const ONLY_WITH_PODS: &str = "service.kubernetes.io/local-svc-only-bind-node-with-pod";
    let mut cluster = start(&[]).await?;
    let mut placed = Vec::new();
    for (kind, usual, other) in [(Kind::Tke, "Local", "Cluster"), (Kind::Cce, "Cluster", "Local")] {
        for mode in ["Delegate", "InPlace"] {
            let site = Site::new(&cluster, kind, mode).await?;
            site.join("web", &["80"], &[80]).await?;
            let carrier = site.carriers("web").await?.remove(0);
            assert_eq!(carrier["spec"]["externalTrafficPolicy"], usual);
            assert_eq!(carrier["metadata"]["annotations"][ONLY_WITH_PODS] == "true", kind == Kind::Tke);

            let name = site.path(carrier["metadata"]["name"].as_str().unwrap());
            cluster.patch("balancerpools", &site.name, annotated(json!({POLICY: other.to_lowercase()}))).await?;
            cluster.when("services", &name, |it| it["spec"]["externalTrafficPolicy"] == other).await?;
            cluster.patch("balancerpools", &site.name, annotated(json!({POLICY: null}))).await?;
            placed.push(name);
        }
    }
    let site = Site::new(&cluster, Kind::Alibaba, "Delegate").await?;
    site.join("a-name-too-long-for-alibaba", &["80"], &[80]).await?;
    let short = site.carriers("a-name-too-long-for-alibaba").await?.remove(0);

    // Each Service as the last release left it: Local, without TKE's annotation, and under its full name.
    cluster.settled().await?;
    cluster.kill_berth().await?;
    for name in &placed {
        let mut annotations = json!({ONLY_WITH_PODS: null});
        if let Some(original) = cluster.get("services", name).await?["metadata"]["annotations"][ORIGINAL].as_str() {
            annotations[ORIGINAL] = original.replace(&format!(r#""{ONLY_WITH_PODS}":null,"#), "").into();
        }
        let patch = json!({"metadata": {"annotations": annotations}, "spec": {"externalTrafficPolicy": "Local"}});
        cluster.patch("services", name, patch).await?;
    }
    let short_name = short["metadata"]["name"].as_str().unwrap();
    let full_name = format!("berth-a-name-too-long-for-alibaba-{}", short_name.rsplit('-').next().unwrap());
    cluster.patch("services", &format!("ali-de/{short_name}"), json!({"metadata": {"finalizers": null}})).await?;
    cluster.delete("services", &format!("ali-de/{short_name}")).await?;
    let served = json!({"status": short["status"]});
    let fresh = json!({"name": full_name, "uid": null, "resourceVersion": null, "managedFields": null});
    cluster.apply([short.with(json!({"apiVersion": "v1", "kind": "Service", "metadata": fresh}))]).await?;
    cluster.patch("services", &format!("ali-de/{full_name}/status"), served).await?;
    let before = cluster.list("services").await?;
    cluster.start_berth().await?;
    cluster.settled().await?;
    assert_eq!(cluster.list("services").await?, before);
    cluster.all_ready(5).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn tencent_gets_only_targets_that_it_can_reach() -> Result<()> {
    let (cluster, cloud) = (start(&[]).await?, StandIn::start(Cloud::Tencent));
    let targets_are = async |port: u16, wanted: &[&str]| {
        wait_for(&format!("the targets of port {port}"), async || {
            let account = cloud.account();
            let listeners = account.instances.iter().filter_map(|instance| instance.listener("TCP", port));
            let found: Vec<_> = listeners.flat_map(|listener| &listener.targets).map(|target| &target.ip).collect();
            Ok(ensure!(found == wanted, "they are {found:?}"))
        })
        .await
    };

    // A super node has no node ports, and a native node is no CVM.
    for (name, kind, ip) in [("super", "eklet", "10.1.0.1"), ("native", "S5.LARGE8", "10.1.0.2")] {
        let metadata = json!({"name": name, "labels": {"node.kubernetes.io/instance-type": kind}});
        let node = json!({"metadata": metadata, "status": {"addresses": [{"type": "InternalIP", "address": ip}]}});
        cluster.request("POST", "/api/v1/nodes", "application/json", &node).await?;
    }
    add_pool(&cluster, "nodes", &cloud, json!({"targetType": "NodePort"})).await?;
    cluster.apply([service("shop", "nodes", &["80"]).with(json!({"spec": {"type": "NodePort"}}))]).await?;
    targets_are(80, &["10.1.0.2"]).await?;

    add_pool(&cluster, "six", &cloud, json!({"create": {"parameters": {"AddressIPVersion": "IPv6FullChain"}}})).await?;
    cluster.apply([pod("game", "game", &["7000"]), service("game", "six", &["7000"])]).await?;
    let status = json!({
        "phase": "Running", "podIP": "10.0.0.7", "podIPs": [{"ip": "10.0.0.7"}, {"ip": "fd00::7"}],
        "conditions": [{"type": "Ready", "status": "True"}, {"type": "ContainersReady", "status": "True"}],
    });
    cluster.patch("pods", "default/game/status", json!({"status": status})).await?;
    targets_are(7000, &["fd00::7"]).await?;
    cluster.finish().await
}

#[tokio::test]
#[ignore = "a test of size; run `cargo test-size`"]
async fn five_hundred_services_make_twenty_balancers_through_a_kill() -> Result<()> {
    let (mut cluster, cloud) = (start(&[]).await?, StandIn::start(Cloud::Tencent));
    cluster.kill_berth().await?;
    add_pool(&cluster, "games", &cloud, json!({"create": {"max": 40}})).await?;
    cluster.apply_many((0..500).map(|number| service(&format!("game-{number}"), "games", &["80", "443"]))).await?;
    cloud.account().limits.creation_time = std::time::Duration::from_secs(3);
    cluster.berth = Some(cluster.spawn_berth("a")?);
    wait_for("some instances", async || {
        ensure!(cloud.account().instances.len() >= 5);
        Ok(())
    })
    .await?;
    cluster.kill_berth().await?;
    assert!(cluster.list("balancers").await?.iter().any(|balancer| balancer["status"]["handle"].is_null()));

    cluster.start_berth().await?;
    cluster.when("balancerpools", "games", |pool| pool["status"]["used"] == 1000).await?;
    wait_for("every listener", async || {
        let listeners: Vec<_> = cloud.account().instances.iter().map(|it| it.listeners.len()).collect();
        ensure!(listeners == [50; 20], "the instances have {listeners:?}");
        Ok(())
    })
    .await?;
    cluster.finish().await
}
