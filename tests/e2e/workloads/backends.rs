//! When a backend leaves, and which endpoints of a Service without a selector count.

use super::*;

fn selecting(app: &str) -> Value {
    json!({"spec": {"selector": {"app": app}}})
}

#[apply(on_the_rig)]
async fn a_listener_is_never_empty_for_nothing() -> Result<()> {
    let cluster = start().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("web", "edge", &["80"])]).await?;

    // A match goes on until its pod has ended.
    cluster.run(arena("match", "edge"), "10.0.0.1").await?;
    leads_to(&cluster, 7777, &["10.0.0.1:7777"]).await?;
    cluster.delete("pods", "match").await?;
    still_leads_to(&cluster, 7777, &["10.0.0.1:7777"]).await?;
    cluster.patch("pods", "default/match/status", json!({"status": {"phase": "Succeeded"}})).await?;
    cluster.gone("portclaims", "pod-match").await?;
    wait_for("the ended pod's listener to go", async || Ok(ensure!(!cluster.driver.listeners().contains_key(&7777))))
        .await?;

    // A terminating pod serves while nothing replaces it.
    cluster.run(pod("old", "web", &[]), "10.0.0.2").await?;
    leads_to(&cluster, 80, &["10.0.0.2:80"]).await?;
    cluster.delete("pods", "old").await?;
    still_leads_to(&cluster, 80, &["10.0.0.2:80"]).await?;
    cluster.run(pod("blue", "web", &[]), "10.0.0.3").await?;
    leads_to(&cluster, 80, &["10.0.0.3:80"]).await?;

    // After a flip, the old pod stays until the new one is registered. That does not wait for a batch.
    cluster.run(pod("green", "green", &[]), "10.0.0.4").await?;
    cluster.patch("balancerpools", "edge", json!({"spec": {"batchWindow": "24h"}})).await?;
    cluster.driver.react_to("ensureBackend", Reaction::fail("not yet"));
    cluster.patch("services", "web", selecting("green")).await?;
    cluster.warns("service-web", "BackendsRegistered", "not yet").await?;
    still_leads_to(&cluster, 80, &["10.0.0.3:80"]).await?;
    cluster.driver.heal();
    leads_to(&cluster, 80, &["10.0.0.4:80"]).await?;
    assert_no_terms_reached(&cluster.driver);

    cluster.settled().await?;
    cluster.driver.take_mutations();
    cluster.patch("services", "web", selecting("web")).await?;
    leads_to(&cluster, 80, &["10.0.0.3:80"]).await?;
    cluster.settled().await?;
    let hooks: Vec<_> = cluster.driver.take_mutations().into_iter().map(|call| call.hook).collect();
    assert_eq!(hooks, ["ensureBackend", "deregisterBackend"]);

    // A pod that is gone waits for no successor, since its IP will be reused.
    cluster.driver.react_to("ensureBackend", Reaction::fail("not now"));
    cluster.patch("services", "web", selecting("green")).await?;
    cluster.warns("service-web", "BackendsRegistered", "not now").await?;
    cluster.end_pod("blue").await?;
    leads_to(&cluster, 80, &[]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn the_service_driver_leaves_a_terminating_pod_its_flows() -> Result<()> {
    let cluster = start().await?;
    let outside = json!({"externalBackends": ["198.51.100.0/24"]});
    cluster.apply([pool_at("edge", &["203.0.113.7"], outside), service("web", "edge", &["80"])]).await?;
    cluster.run(pod("old", "web", &[]), "198.18.0.1").await?;
    let holds = async |slice: &str, wanted: Value| {
        let summary = |slice: &Value| -> Value {
            let endpoints = slice["endpoints"].as_array().into_iter().flatten();
            endpoints
                .map(|at| json!([at["addresses"][0], at["conditions"]["ready"], at["conditions"]["serving"]]))
                .collect()
        };
        cluster.when(SLICES, &format!("{NAMESPACE}/edge-1-{slice}"), |slice| summary(slice) == wanted).await.map(drop)
    };
    wait_for("the slice", async || cluster.get(SLICES, &format!("{NAMESPACE}/edge-1-tcp-80")).await).await?;
    holds("tcp-80", json!([["198.18.0.1", true, true]])).await?;
    cluster.delete("pods", "old").await?;
    cluster.run(pod("new", "web", &[]), "198.18.0.2").await?;
    holds("tcp-80", json!([["198.18.0.1", false, true], ["198.18.0.2", true, true]])).await?;
    let story = cluster.tells(&["why", "service/default/web"], "the driver sends no new connections").await?;
    assert!(story.contains("wants no new connections to the terminating pod/default/old"), "{story}");
    assert_eq!(story.matches("the driver put pod/default/old").count(), 1, "{story}");
    cluster.end_pod("old").await?;
    holds("tcp-80", json!([["198.18.0.2", true, true]])).await?;

    cluster.apply([selectorless("db", "edge", "5432"), slice("db", "5432", &["198.51.100.9"])]).await?;
    holds("tcp-5432", json!([["198.51.100.9", true, true]])).await?;
    cluster.finish().await
}

fn selectorless(name: &str, pool: &str, port: &str) -> Value {
    service(name, pool, &[port]).with(json!({"spec": {"selector": null}}))
}

fn slice(service: &str, port: &str, addresses: &[&str]) -> Value {
    let endpoints: Vec<_> = addresses.iter().map(|address| json!({"addresses": [address]})).collect();
    object("discovery.k8s.io/v1", "EndpointSlice", service, Value::Null).with(json!({
        "spec": null, "metadata": {"labels": {"kubernetes.io/service-name": service}}, "addressType": "IPv4",
        "ports": [{"name": format!("tcp-{port}"), "port": 6432}], "endpoints": endpoints,
    }))
}

#[apply(on_the_rig)]
async fn a_service_without_a_selector_publishes_only_what_is_its_own_or_permitted() -> Result<()> {
    let cluster = start().await?;
    let url = &cluster.driver.url;
    cluster.plane.create_namespace("other").await?;
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-1"}});
    cluster.apply([node, pool("edge", url, json!({})), pool("nodes", url, json!({"targetType": "NodePort"}))]).await?;
    let addresses = json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.0.1.1"}]}});
    cluster.patch("nodes", "default/node-1/status", addresses).await?;
    cluster.run(pod("primary", "db", &[]), "10.0.0.1").await?;
    cluster.run(pod("other/stranger", "db", &[]), "10.0.0.2").await?;
    cluster.apply([plain_service("other/api", &["80"]).with(json!({"spec": {"externalIPs": ["10.0.2.1"]}}))]).await?;

    cluster.apply([selectorless("db", "edge", "5432"), slice("db", "5432", &["10.0.0.1"])]).await?;
    leads_to(&cluster, 5432, &["10.0.0.1:6432"]).await?;
    cluster.apply([slice("db", "5432", &["10.0.0.1", "10.0.0.2", "10.0.1.1", "10.0.2.1", "10.0.3.1"])]).await?;
    cluster.warns("service-db", "EndpointsAccepted", "10.0.3.1 is not a pod of this namespace").await?;
    cluster.tells(&["history", "--object", "service/default/db"], "10.0.3.1 is not a pod of this namespace").await?;
    still_leads_to(&cluster, 5432, &["10.0.0.1:6432"]).await?;

    let permit = async |networks: Value| {
        cluster.patch("balancerpools", "edge", json!({"spec": {"externalBackends": networks}})).await
    };
    permit(json!([" 10.0.0.0/8"])).await?;
    leads_to(&cluster, 5432, &["10.0.0.1:6432", "10.0.3.1:6432"]).await?;
    cluster.warns("service-db", "EndpointsAccepted", "a node, a Service or another namespace's pod").await?;
    cluster.run(pod("other/late", "db", &[]), "10.0.3.1").await?;
    leads_to(&cluster, 5432, &["10.0.0.1:6432"]).await?;

    // A permission that is withdrawn takes effect at once, although the successor fails.
    cluster.apply([slice("db", "5432", &["10.0.4.1"])]).await?;
    leads_to(&cluster, 5432, &["10.0.4.1:6432"]).await?;
    cluster.driver.react_to("ensureBackend", Reaction::fail("not yet"));
    cluster.apply([slice("db", "5432", &["10.0.0.1"])]).await?;
    cluster.warns("service-db", "BackendsRegistered", "not yet").await?;
    still_leads_to(&cluster, 5432, &["10.0.4.1:6432"]).await?;
    permit(json!([])).await?;
    leads_to(&cluster, 5432, &[]).await?;
    cluster.driver.heal();
    cluster.ready_on("service-db", &[5432]).await?;
    permit(json!(["10.0.0.0/33"])).await?;
    cluster.shows("balancerpools", "edge", "InvalidSpec", "externalBackends").await?;

    let node_port =
        json!({"spec": {"type": "NodePort", "ports": [{"name": "tcp-3306", "port": 3306, "nodePort": 30306}]}});
    cluster.apply([selectorless("sql", "nodes", "3306").with(node_port), slice("sql", "3306", &["10.0.0.1"])]).await?;
    leads_to(&cluster, 3306, &["node-1:30306"]).await?;
    cluster.apply([slice("sql", "3306", &["10.0.0.1", "10.0.0.2"])]).await?;
    cluster.warns("service-sql", "EndpointsAccepted", "the port gets no traffic").await?;
    leads_to(&cluster, 3306, &[]).await?;
    cluster.finish().await
}

#[tokio::test]
async fn an_older_account_starts_and_says_what_it_lacks() -> Result<()> {
    let mut cluster = Cluster::start(Setup { without_kubelet: true, without_berth: true, ..Setup::default() }).await?;
    const ROLES: &str = "rbac.authorization.k8s.io/v1/clusterroles";
    let set_rules =
        async |cluster: &Cluster, rules: &Value| cluster.patch(ROLES, "/berth", json!({"rules": rules})).await;
    let rules = cluster.get(ROLES, "/berth").await?["rules"].take();
    let is_old = |rule: &&Value| !["endpointslices", "gameservers"].iter().any(|new| rule["resources"][0] == *new);
    set_rules(&cluster, &rules.as_array().unwrap().iter().filter(is_old).cloned().collect()).await?;
    cluster.install_agones().await?;
    cluster.start_berth().await?;
    assert!(cluster.berth().process().log().contains("may not list and watch gameservers.agones.dev"));

    cluster.apply([pool("edge", &cluster.driver.url, json!({})), selectorless("db", "edge", "5432")]).await?;
    cluster.shows("portclaims", "service-db", "NoSelector", "may not list and watch EndpointSlices").await?;
    set_rules(&cluster, &rules).await?;
    cluster.ready_on("service-db", &[5432]).await?;
    cluster.finish().await
}
