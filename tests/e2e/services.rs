//! Services on a pool: traffic, edits, and every way to claim.

use std::collections::BTreeSet;

use crate::support::manifests::*;
use crate::support::*;

#[tokio::test]
#[ignore = "a test of size; run `cargo test-size`"]
async fn a_hundred_and_twenty_services_share_three_balancers_and_survive_a_kill() -> Result<()> {
    let mut cluster = Cluster::start(Setup { nginx: true, controllers: true, ..Setup::default() }).await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({"create": {"max": 10}}))]).await?;
    let ports = |index: u32| if index.is_multiple_of(5) { &["8000", "8000/UDP"][..] } else { &["8000"] };
    cluster.apply_many((0..120).map(|index| service(&format!("s{index}"), "edge", ports(index)))).await?;
    cluster.apply_many((1..120).map(|index| pod(&format!("s{index}-pod"), &format!("s{index}"), ports(index)))).await?;
    cluster.apply([workload("Deployment", "s0", 1, ports(0))]).await?;

    let before = cluster.all_ready(120).await?;
    let sockets: BTreeSet<_> = before.values().flatten().map(|e| (&e.address, e.external_port, &e.protocol)).collect();
    assert_eq!(sockets.len(), 144);
    assert_eq!(cluster.list("balancers").await?.len(), 3);
    for (claim, endpoints) in &before {
        let name = claim.strip_prefix("service-").unwrap();
        assert!(endpoints.iter().all(|endpoint| endpoint.external_port == endpoints[0].external_port));
        cluster
            .when("services", name, |s| {
                s["metadata"]["annotations"]["berth.dev/endpoints"] == json!(endpoints).to_string().as_str()
            })
            .await?;
        for endpoint in endpoints {
            cluster.answers(endpoint, &format!("{name}-")).await?;
        }
    }

    let mut answered = BTreeSet::new();
    cluster.patch("deployments", "s0", json!({"spec": {"replicas": 3}})).await?;
    wait_for("three pods to answer", async || {
        answered.insert(Cluster::dial(&before["service-s0"][0]).await?);
        ensure!(answered.len() == 3, "{answered:?} have");
        Ok(())
    })
    .await?;
    cluster.patch("deployments", "s0", json!({"spec": {"replicas": 0}})).await?;
    wait_for("the backends to go", async || {
        let (listeners, mut endpoints) = (cluster.nginx_listeners().await?, before["service-s0"].iter());
        ensure!(
            endpoints
                .all(|e| listeners[&format!("{}:{}/{}", e.address, e.external_port, e.protocol)]["backends"]
                    == json!([]))
        );
        Ok(())
    })
    .await?;
    assert!(cluster.list("events").await?.iter().all(|event| event["source"]["component"] != "berth"));

    cluster.settled().await?;
    cluster.driver.take_mutations();
    cluster.start_berth().await?;
    cluster.settled().await?;
    assert_eq!(cluster.all_ready(120).await?, before);
    assert_eq!(cluster.driver.take_mutations().len(), 0);
    assert_eq!(cluster.metric("berth_api_writes_total").await?, 0.0);

    cluster.kill_berth().await?;
    cluster.delete("services", "s1").await?;
    cluster.patch("services", "s2", annotated(json!({"berth.dev/pool": null}))).await?;
    cluster.start_berth().await?;
    let after = cluster.all_ready(118).await?;
    assert!(after.iter().all(|(claim, endpoints)| before[claim] == *endpoints));
    cluster.when("services", "s2", |s| s["metadata"]["annotations"]["berth.dev/endpoints"].is_null()).await?;
    wait_for("the listeners to go", async || Ok(ensure!(cluster.nginx_listeners().await?.len() == 142))).await?;
    cluster.finish().await
}

#[tokio::test]
async fn edits_and_reapplying_move_no_port() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("first", "edge", &["8000", "9000"])]).await?;
    cluster.ready_on("service-first", &[8000, 9000]).await?;
    let manifest = service("game", "edge", &["8000", "8000/UDP", "9000"]);
    cluster.plane.apply(&manifest.to_string()).await?;
    let granted = cluster.ready_on("service-game", &[8001, 8001, 9001]).await?;
    let has_endpoints =
        |s: &Value| s["metadata"]["annotations"]["berth.dev/endpoints"] == json!(granted).to_string().as_str();
    let spec = cluster.when("services", "game", has_endpoints).await?["spec"].take();

    cluster.delete("services", "first").await?;
    cluster.gone("portclaims", "service-first").await?;
    cluster.plane.kubectl(&["diff", "-f", "-"], &manifest.to_string()).await?;
    cluster.plane.kubectl(&["replace", "-f", "-"], &manifest.to_string()).await?;
    assert_eq!(cluster.when("services", "game", has_endpoints).await?["spec"], spec);
    cluster.plane.kubectl(&["replace", "--force", "-f", "-"], &manifest.to_string()).await?;
    cluster.when("services", "game", has_endpoints).await?;
    cluster.patch("balancerpools", "edge", json!({"spec": {"ports": {"from": 20000}}})).await?;
    cluster.start_berth().await?;
    assert_eq!(cluster.ready("service-game").await?, granted);

    // A port is known by its number, and then by its name.
    let ports =
        json!([{"name": "renamed", "port": 8000}, {"name": "tcp-9000", "port": 9500}, {"name": "new", "port": 7000}]);
    cluster.patch("services", "game", json!({"spec": {"ports": ports}})).await?;
    let edited = cluster.ready_on("service-game", &[8001, 9001, 20000]).await?;
    assert_eq!((edited[0].name.as_str(), edited[1].port), ("renamed", 9500));
    wait_for("the UDP listener to go", async || Ok(ensure!(cluster.driver.made().len() == 4))).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_service_that_changes_pool_is_served_throughout() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    let second = json!({"ports": {"from": 30000}, "create": {"max": 0}});
    let pools = [pool("old", &cluster.driver.url, json!({})), pool("new", &cluster.driver.url, second)];
    cluster.apply(pools.into_iter().chain([service("web", "old", &["8000"])])).await?;
    cluster.ready_on("service-web", &[8000]).await?;

    cluster.kill_berth().await?;
    cluster.patch("services", "web", annotated(json!({"berth.dev/pool": "new"}))).await?;
    cluster.start_berth().await?;
    cluster.shows("portclaims", "service-web", "PoolFull", "no balancer has room").await?;
    cluster.apply([pod("web-1", "web", &["8000"])]).await?;
    let backend = [format!("{}:8000", cluster.pod_ip("web-1").await?)];
    cluster.backends(8000, &backend).await?;

    cluster.patch("balancerpools", "new", json!({"spec": {"create": {"max": 1}}})).await?;
    assert_eq!(cluster.ready_on("service-web", &[30000]).await?[0].balancer, "new-1");
    wait_for("the old listener to go", async || Ok(ensure!(!cluster.driver.listeners().contains_key(&8000)))).await?;
    let hooks: Vec<_> = cluster.driver.calls().into_iter().map(|call| call.hook).collect();
    assert!(
        hooks.iter().rposition(|hook| hook == "ensureBackend")
            < hooks.iter().position(|hook| hook == "deregisterBackend")
    );
    cluster.backends(30000, &backend).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_written_claim_keeps_its_ports_while_its_target_comes_and_goes() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let exact = json!({"ports": [{"port": 5432, "externalPort": 15432}]});
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), claim("all", "edge", "db", json!({}))]).await?;
    cluster.apply([claim("one", "edge", "db", exact.clone())]).await?;
    cluster.shows("portclaims", "all", "TargetNotFound", "service/default/db").await?;
    let first = cluster.ready_on("one", &[15432]).await?;
    cluster.apply([claim("two", "edge", "db", exact)]).await?;
    assert_ne!(cluster.ready_on("two", &[15432]).await?[0].balancer, first[0].balancer);
    cluster.delete("portclaims", "two").await?;

    let named_target = json!({"spec": {"ports": [{"name": "pg", "port": 5432, "targetPort": "tcp-6000"}]}});
    let db = plain_service("db", &[]).with(named_target);
    cluster.apply([db.clone(), pod("db-0", "db", &["6000"]), pod("db-1", "db", &["6001"])]).await?;
    let backend = [format!("{}:6000", cluster.pod_ip("db-0").await?)];
    cluster.backends(5432, &backend).await?;
    cluster.patch("pods", "db-0", annotated(json!({berth_sandbox::READY_ANNOTATION: "false"}))).await?;
    cluster.backends(5432, &[]).await?;
    cluster.patch("services", "db", json!({"spec": {"publishNotReadyAddresses": true}})).await?;
    cluster.backends(5432, &backend).await?;

    cluster.delete("services", "db").await?;
    cluster.backends(5432, &[]).await?;
    cluster.settled().await?;
    assert_eq!(cluster.ready_on("all", &[5432]).await?[0].name, "pg");
    assert!(
        cluster.driver.requests("deleteLoadBalancer").iter().all(|request| request["lbInfo"]["listenerPort"] != "5432")
    );
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn selectors_annotations_and_the_class_choose_pools_and_ports() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let (url, labelled) = (&cluster.driver.url, json!({"metadata": {"labels": {"tier": "game"}}}));
    let selecting = json!({"serviceSelector": {"matchLabels": {"tier": "game"}}});
    cluster.apply([pool("a-older", url, json!({})), pool("b-selecting", url, selecting.clone())]).await?;
    cluster
        .apply([
            plain_service("headless", &["7000"]).with(labelled.clone()).with(json!({"spec": {"clusterIP": "None"}})),
            plain_service("selected", &["7000"]).with(labelled.clone()),
            service("picky", "a-older", &["7000", "7001", "7002/UDP"])
                .with(labelled)
                .with(annotated(json!({"berth.dev/ports": "tcp-7001, 7002"}))),
        ])
        .await?;
    assert_eq!(cluster.ready_on("service-selected", &[7000]).await?[0].balancer, "b-selecting-1");
    assert_eq!(cluster.ready_on("service-picky", &[7001, 7002]).await?[0].balancer, "a-older-1");

    cluster.patch("balancerpools", "a-older", json!({"spec": selecting})).await?;
    let classed = json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": "berth.dev/berth"}});
    cluster.apply([service("classed", "a-older", &["7001"]).with(classed)]).await?;
    let endpoint = cluster.ready_on("service-classed", &[7001]).await?.remove(0);
    assert_eq!(endpoint.balancer, "a-older-2");
    let ingress = json!([{"ip": endpoint.address, "ipMode": "Proxy"}]);
    cluster.when("services", "classed", |service| service["status"]["loadBalancer"]["ingress"] == ingress).await?;
    assert_eq!(cluster.all_ready(3).await?["service-selected"][0].balancer, "b-selecting-1");

    cluster.delete("portclaims", "service-selected").await?;
    cluster.ready_on("service-selected", &[7000]).await?;
    cluster.patch("services", "selected", json!({"metadata": {"labels": null}})).await?;
    cluster.gone("portclaims", "service-selected").await?;
    cluster.finish().await
}

#[tokio::test]
async fn node_ports_carry_traffic_and_honour_a_local_policy() -> Result<()> {
    let cluster = Cluster::with_nginx().await?;
    let on_node = json!({"spec": {"nodeName": "node-1"}});
    cluster
        .apply([
            pool("edge", &cluster.driver.url, json!({"targetType": "NodePort"})),
            pod("web-1", "web", &["8000"]).with(on_node),
        ])
        .await?;
    cluster.apply([service("web", "edge", &["8000"])]).await?;
    cluster.shows("portclaims", "service-web", "NoNodePort", "use type NodePort").await?;
    cluster.patch("services", "web", json!({"spec": {"type": "NodePort"}})).await?;
    let endpoint = cluster.ready("service-web").await?.remove(0);
    cluster.answers(&endpoint, "web-1").await?;

    let node_port = cluster.get("services", "web").await?["spec"]["ports"][0]["nodePort"].take();
    let has_nodes = async |nodes: &[u8]| {
        let wanted: Vec<_> = nodes.iter().map(|node| format!("{}:{node_port}", cluster.subnet.node(*node))).collect();
        wait_for("the nodes", async || {
            let found = cluster.nginx_listeners().await?.into_values().next().context("no listener")?;
            Ok(ensure!(found["backends"] == json!(wanted), "they are {found}"))
        })
        .await
    };
    has_nodes(&[0, 1, 2]).await?;
    let excluded = json!({"metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": ""}}});
    cluster.patch("nodes", "node-2", excluded).await?;
    has_nodes(&[0, 1]).await?;
    cluster.patch("services", "web", json!({"spec": {"externalTrafficPolicy": "Local"}})).await?;
    has_nodes(&[1]).await?;
    cluster.finish().await
}

#[tokio::test]
async fn listener_settings_are_enforced_or_reported() -> Result<()> {
    let cluster = Cluster::with_nginx().await?;
    let plain = TestDriver::in_memory().await;
    let listener = json!({"listener": {"sourceRanges": ["127.0.0.0/8"], "healthCheck": {"timeout": 3}}});
    cluster.apply([pool("edge", &cluster.driver.url, listener.clone()), pool("plain", &plain.url, listener)]).await?;
    cluster
        .apply([
            plain_service("web", &["8000"]),
            pod("web-1", "web", &["8000"]),
            claim("web", "edge", "web", json!({})),
        ])
        .await?;
    let endpoint = cluster.ready("web").await?.remove(0);
    cluster.answers(&endpoint, "web-1").await?;
    cluster.event("web", "SettingNotEnforced", "healthCheck for TCP").await?;

    let narrowed = |range: &str| json!({"spec": {"listener": {"sourceRanges": [range]}}});
    cluster.patch("portclaims", "web", narrowed("192.0.2.0/24")).await?;
    cluster.shows("portclaims", "web", "SourceRangeNotAllowed", "192.0.2.0/24").await?;
    cluster.patch("portclaims", "web", narrowed("127.0.0.0/8; allow all")).await?;
    cluster.shows("portclaims", "web", "InvalidSpec", "is not a CIDR").await?;
    cluster.patch("portclaims", "web", narrowed("0.0.0.0/0")).await?;
    cluster.answers(&endpoint, "web-1").await?;
    cluster.patch("portclaims", "web", narrowed("127.255.255.0/30")).await?;
    wait_for("this client to be refused", async || Ok(ensure!(Cluster::dial(&endpoint).await.is_err()))).await?;

    cluster.apply([claim("closed", "plain", "web", json!({}))]).await?;
    cluster.shows("portclaims", "closed", "NotEnforceable", "does not say that it enforces sourceRanges").await?;
    let data_dir = format!("--data-dir={}", cluster.data_dir().display());
    cluster.operate(&["doctor", "--namespace", NAMESPACE, &data_dir]).await?;
    cluster.delete("portclaims", "closed").await?;
    cluster.when("balancers", "plain-1", |balancer| balancer["status"]["used"] == 0).await?;
    assert_eq!(plain.requests("createLoadBalancer").len(), 1);
    cluster.finish().await
}
