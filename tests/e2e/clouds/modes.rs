//! Berth on a real API server and the clouds' stand-ins, in each mode.

use super::bench::{plain_request, spec};
use super::controller::reconcile;
use super::stand_in::{Cloud, StandIn};
use crate::support::manifests::{With, annotated, claim, plain_service, pool, secret, service};
use crate::support::*;

async fn start(api_server_flags: &'static [&'static str]) -> Result<Cluster> {
    Cluster::start(Setup { without_kubelet: true, api_server_flags, ..Setup::default() }).await
}

async fn add_pool(cluster: &Cluster, name: &str, cloud: &StandIn, more: Value) -> Result<()> {
    use berth::drivers::cloud::{AlibabaSpec, HuaweiSpec, TencentSpec};
    let keys = json!({"secretName": name});
    let driver = match cloud.cloud {
        Cloud::Tencent => json!({"tencent": json!(spec::<TencentSpec>(cloud)).with(keys)}),
        Cloud::Alibaba => json!({"alibaba": json!(spec::<AlibabaSpec>(cloud)).with(keys)}),
        Cloud::Huawei => json!({"huawei": json!(spec::<HuaweiSpec>(cloud)).with(keys)}),
    };
    let mut pool = pool(name, "", json!({"create": {"parameters": plain_request(cloud.cloud)}}).with(more));
    pool["spec"]["driver"] = driver;
    cluster.apply([secret(name, json!(cloud.credentials())), pool]).await
}

async fn companions(cluster: &Cluster, claim: &str) -> Result<Vec<Value>> {
    let mut services = cluster.list("services").await?;
    services.retain(|service| service["metadata"]["annotations"]["berth.dev/claim"] == claim);
    Ok(services)
}

async fn replace(cluster: &Cluster, service: &Value) -> Result<()> {
    cluster.plane.kubectl(&["replace", "-f", "-"], &service.to_string()).await.map(drop)
}

fn numbers(service: &Value) -> Vec<u64> {
    service["spec"]["ports"].as_array().unwrap().iter().map(|port| port["port"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn delegate_keeps_a_companion_on_each_cloud() -> Result<()> {
    let cluster = start(&["--service-node-port-range=30000-30023"]).await?;
    let clouds = [Cloud::Tencent, Cloud::Alibaba, Cloud::Huawei].map(StandIn::start);
    for (name, cloud) in ["tencent", "alibaba", "huawei"].into_iter().zip(&clouds) {
        let (first, second) = (format!("{name}-a"), format!("{name}-b"));
        add_pool(&cluster, name, cloud, json!({"mode": "Delegate", "portCooldown": "0s"})).await?;
        cluster.apply([service(&first, name, &["53", "53/UDP"])]).await?;
        cluster.ready_on(&format!("service-{first}"), &[53, 53]).await?;
        let ports = json!([{"port": 53, "targetPort": "dns", "appProtocol": "dns"}]);
        cluster.apply([service(&second, name, &[]).with(json!({"spec": {"ports": ports}}))]).await?;
        let endpoints = cluster.ready_on(&format!("service-{second}"), &[54]).await?;
        assert_eq!(endpoints[0].address, cloud.account().instances[0].address);
        assert_eq!(reconcile(&cluster, cloud).await?, ["53/TCP", "53/UDP", "54/TCP"]);

        let spec = companions(&cluster, &format!("service/default/{second}")).await?.remove(0)["spec"].take();
        assert_eq!((&spec["selector"]["app"], &spec["externalTrafficPolicy"]), (&json!(second), &json!("Local")));
        assert_eq!((&spec["ports"][0]["targetPort"], &spec["ports"][0]["appProtocol"]), (&json!("dns"), &json!("dns")));
        let own = cluster.get("services", &second).await?;
        assert_eq!((&own["spec"]["type"], numbers(&own)), (&json!("ClusterIP"), vec![53]));
    }

    // The port stays taken until the cloud's controller has let go of it.
    let companion = companions(&cluster, "service/default/tencent-b").await?.remove(0);
    cluster.delete("services", "tencent-b").await?;
    cluster.gone("services", companion["metadata"]["name"].as_str().unwrap()).await?;
    wait_for("Berth to wait for the cloud", async || {
        let history = cluster.ask(&["history", "--port=54"]).await?;
        ensure!(history.contains("controller has yet to remove the listener"), "{history}");
        Ok(())
    })
    .await?;
    assert_eq!(cluster.get("balancers", "tencent-1").await?["status"]["used"], 3);
    assert_eq!(reconcile(&cluster, &clouds[0]).await?, ["53/TCP", "53/UDP"]);
    cluster.when("balancers", "tencent-1", |balancer| balancer["status"]["used"] == 2).await?;

    // A written claim, whose companion comes back when someone deletes it.
    let exact = json!({"ports": [{"port": 80, "externalPort": 54}]});
    cluster.apply([plain_service("web", &["80", "81"]), claim("web", "tencent", "web", exact)]).await?;
    cluster.ready_on("web", &[54]).await?;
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

#[tokio::test]
async fn in_place_rewrites_and_restores() -> Result<()> {
    let (mut cluster, cloud) = (start(&[]).await?, StandIn::start(Cloud::Alibaba));
    add_pool(&cluster, "edge", &cloud, json!({"mode": "InPlace"})).await?;
    cluster.apply([service("first", "edge", &["80", "443"])]).await?;
    cluster.ready_on("service-first", &[80, 443]).await?;
    let ports = json!([
        {"name": "web", "port": 80, "targetPort": "http", "nodePort": 30080, "appProtocol": "http"},
        {"name": "tls", "port": 443, "targetPort": 8443, "nodePort": 30443},
        {"name": "quic", "port": 443, "targetPort": 8443, "nodePort": 30443, "protocol": "UDP"},
    ]);
    let second = service("second", "edge", &[]).with(json!({"spec": {"type": "NodePort", "ports": ports}}));
    cluster.apply([second.clone()]).await?;
    cluster.ready_on("service-second", &[81, 444, 444]).await?;
    let rewritten = cluster.get("services", "second").await?;
    assert_eq!(rewritten["spec"]["externalTrafficPolicy"], "Local");
    for (index, port) in [81, 444, 444].into_iter().enumerate() {
        let expected = json!({"protocol": "TCP"}).with(ports[index].clone()).with(json!({"port": port}));
        assert_eq!(rewritten["spec"]["ports"][index], expected);
    }
    assert_eq!(reconcile(&cluster, &cloud).await?, ["80/TCP", "81/TCP", "443/TCP", "444/TCP", "444/UDP"]);
    cluster.settled().await?;
    assert_eq!(cluster.metric("berth_api_writes_total{resource=\"services\",outcome=\"done\"").await?, 2.0);

    // Neither the original, nor a forged account of it, moves a port or takes another's.
    replace(&cluster, &second).await?;
    cluster.when("services", "second", |service| numbers(service) == [81, 444, 444]).await?;
    let forged = cluster.get("services", "first").await?["metadata"]["annotations"].take();
    cluster.apply([service("copy", "edge", &["80"]).with(annotated(forged))]).await?;
    cluster.ready_on("service-copy", &[82]).await?;

    // What it was outlives the log.
    cluster.settled().await?;
    let before = cluster.get("services", "second").await?;
    cluster.kill_berth().await?;
    std::fs::remove_dir_all(cluster.data_dir())?;
    cluster.start_berth().await?;
    cluster.settled().await?;
    assert_eq!(cluster.get("services", "second").await?, before);
    cluster.patch("services", "second", annotated(json!({"berth.dev/pool": null}))).await?;
    let restored = cluster.when("services", "second", |service| service["spec"]["type"] == "NodePort").await?;
    assert_eq!((numbers(&restored), &restored["spec"]["ports"][0]["nodePort"]), (vec![80, 443, 443], &json!(30080)));
    assert_eq!(restored["spec"]["externalTrafficPolicy"], "Cluster");
    assert_eq!(restored["metadata"]["annotations"], Value::Null);
    assert_eq!(reconcile(&cluster, &cloud).await?, ["80/TCP", "82/TCP", "443/TCP"]);
    cluster.when("balancers", "edge-1", |balancer| balancer["status"]["used"] == 3).await?;

    // A drain moves a Service, with its annotation, to a new balancer.
    cluster.delete("services", "copy").await?;
    cluster.patch("balancers", "edge-1", json!({"spec": {"drain": true}})).await?;
    cluster.when("portclaims", "service-first", |it| it["status"]["endpoints"][0]["balancer"] == "edge-2").await?;
    reconcile(&cluster, &cloud).await?;
    assert_eq!(cloud.account().instances.iter().map(|it| it.listeners.len()).collect::<Vec<_>>(), [0, 2]);
    cluster.when("balancers", "edge-1", |balancer| balancer["status"]["used"] == 0).await?;

    // A written claim rewrites its target, which may gain a port, until the claim goes.
    cluster.apply([plain_service("written", &["80"]), claim("written", "edge", "written", json!({}))]).await?;
    cluster.ready_on("written", &[81]).await?;
    let added = json!([{"op": "add", "path": "/spec/ports/-", "value": {"name": "tls", "port": 443}}]).to_string();
    cluster.plane.kubectl(&["patch", "service", "written", "--type=json", "-p", &added], "").await?;
    cluster.ready_on("written", &[81, 444]).await?;
    assert_eq!(numbers(&cluster.get("services", "written").await?), [81, 444]);
    cluster.delete("portclaims", "written").await?;
    cluster.when("services", "written", |it| it["spec"]["type"] == "ClusterIP" && numbers(it) == [80, 443]).await?;

    let narrowed = service("narrowed", "edge", &["1", "2"]).with(annotated(json!({"berth.dev/ports": "1"})));
    let guarded = json!({"spec": {"type": "LoadBalancer", "loadBalancerSourceRanges": ["10.0.0.0/8"]}});
    cluster.apply([narrowed, service("guarded", "edge", &["3"]).with(guarded)]).await?;
    cluster.shows("portclaims", "service-narrowed", "UnsupportedTarget", "each must be claimed").await?;
    cluster.shows("portclaims", "service-guarded", "DriverFailing", "sourceRanges").await?;
    assert_eq!(reconcile(&cluster, &cloud).await?, ["80/TCP", "443/TCP"]);
    cluster.finish().await
}

#[tokio::test]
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
