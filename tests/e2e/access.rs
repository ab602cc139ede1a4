//! Who may connect: a port admits those whom its pool and its owner both admit, or has no backends.

use crate::support::manifests::*;
use crate::support::*;

const BACKEND: &str = "198.18.0.1:7000";

fn enforce(driver: &TestDriver, settings: &[&str]) {
    driver.react_to("describeDriver", Reaction::Reply(json!({"status": "Succ", "settings": {"TCP": settings}})));
}

fn own_ranges(list: impl Into<Value>) -> Value {
    annotated(json!({"berth.dev/source-ranges": list.into()}))
}

fn listener(settings: Value) -> Value {
    json!({"spec": {"listener": settings}})
}

/// The Service `web` with one pod, open to everyone.
async fn open_port(enforced: &[&str]) -> Result<Cluster> {
    let cluster = Cluster::start(Setup { without_kubelet: true, ..Setup::default() }).await?;
    if !enforced.is_empty() {
        enforce(&cluster.driver, enforced);
    }
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("web", "edge", &["7000"])]).await?;
    cluster.run(pod("web-1", "web", &[]), "198.18.0.1").await?;
    cluster.backends(7000, &[BACKEND.into()]).await?;
    cluster.ready("service-web").await?;
    Ok(cluster)
}

/// Waits until these are the last ranges that the driver was given.
async fn admits(cluster: &Cluster, ranges: &str) -> Result<()> {
    wait_for(&format!("the ranges {ranges:?}"), async || {
        let last = cluster.driver.requests("ensureLoadBalancer").pop().context("there was no update")?;
        Ok(ensure!(last["attributes"]["sourceRanges"].as_str().unwrap_or_default() == ranges, "it has {last}"))
    })
    .await
}

#[apply(on_the_rig)]
async fn a_restriction_is_enforced_or_the_port_is_not_opened() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let with_ranges = |service: Value, ranges: &str| {
        let annotation = annotated(json!({"service.beta.kubernetes.io/load-balancer-source-ranges": ranges}));
        service.with(annotation).with(json!({"spec": {"type": "LoadBalancer"}}))
    };
    let field = json!({"spec": {"type": "LoadBalancer", "loadBalancerSourceRanges": ["198.51.100.0/24"]}});
    let claiming = annotated(json!({"berth.dev/pool": "edge"}));
    cluster
        .apply([
            pool("edge", &cluster.driver.url, json!({})),
            with_ranges(service("open", "edge", &["7000"]), "0.0.0.0/0"),
            with_ranges(service("annotated", "edge", &["8000"]), "198.51.100.0/24"),
            plain_service("target", &["9000"]).with(field),
            claim("written", "edge", "target", json!({})),
            pod("game", "game", &["9500"]).with(claiming).with(own_ranges("198.51.100.0/24")),
        ])
        .await?;
    cluster.ready("service-open").await?;
    for claim in ["service-annotated", "written", "pod-game"] {
        cluster.shows("portclaims", claim, "NotEnforceable", "sourceRanges").await?;
    }
    assert!(cluster.driver.listeners().keys().eq(&[7000]));

    enforce(&cluster.driver, &["sourceRanges"]);
    cluster.all_ready(4).await?;
    let created = cluster.driver.requests("createLoadBalancer");
    let restricted = created.iter().filter(|request| request["attributes"]["sourceRanges"] == "198.51.100.0/24");
    assert_eq!(restricted.count(), 3);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn an_open_port_that_cannot_be_restricted_is_emptied_and_that_is_only_its_owners_problem() -> Result<()> {
    let cluster = open_port(&[]).await?;
    cluster.patch("services", "web", own_ranges("10.0.0.0/8")).await?;
    cluster.shows("portclaims", "service-web", "NotEnforceable", "sourceRanges").await?;
    cluster.backends(7000, &[]).await?;
    cluster.run(pod("web-2", "web", &[]), "198.18.0.2").await?;
    cluster.settled().await?;
    cluster.backends(7000, &[]).await?;
    assert_eq!(cluster.get("portclaims", "service-web").await?["status"]["endpoints"][0]["externalPort"], 7000);
    for (kind, name) in [("balancerpools", "edge"), ("balancers", "edge-1")] {
        assert_eq!(condition(&cluster.get(kind, name).await?, "Ready")["status"], "True");
    }
    assert_eq!(cluster.metric("berth_pool_operations_failing").await?, 0.0);

    cluster.patch("services", "web", own_ranges(Value::Null)).await?;
    cluster.backends(7000, &[BACKEND.into(), "198.18.0.2:7000".into()]).await?;
    cluster.ready_on("service-web", &[7000]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_proxy_protocol_that_is_not_enforced_leaves_the_port_without_backends() -> Result<()> {
    let cluster = open_port(&["sourceRanges"]).await?;
    cluster.patch("balancerpools", "edge", listener(json!({"proxyProtocol": true}))).await?;
    cluster.shows("portclaims", "service-web", "NotEnforceable", "proxyProtocol").await?;
    cluster.backends(7000, &[]).await?;
    enforce(&cluster.driver, &["proxyProtocol"]);
    cluster.backends(7000, &[BACKEND.into()]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn no_other_mistake_holds_a_restriction_back() -> Result<()> {
    let cluster = open_port(&["sourceRanges"]).await?;
    cluster.patch("services", "web", annotated(json!({"berth.dev/exact-ports": "eats"}))).await?;
    cluster.shows("portclaims", "service-web", "InvalidAnnotation", "eats").await?;
    cluster.patch("balancerpools", "edge", listener(json!({"sourceRanges": ["10.0.0.0/8"]}))).await?;
    admits(&cluster, "10.0.0.0/8").await?;
    cluster.patch("services", "web", own_ranges("10.1.0.0/16,192.168.0.0/16")).await?;
    admits(&cluster, "10.1.0.0/16").await?;

    let broken = listener(json!({"sourceRanges": ["10.1.1.0/24"], "idleTimeout": "1ms"}));
    cluster.patch("balancerpools", "edge", broken).await?;
    cluster.shows("balancerpools", "edge", "InvalidSpec", "idleTimeout").await?;
    admits(&cluster, "10.1.1.0/24").await?;
    assert_eq!(cluster.driver.requests("deregisterBackend").len(), 0);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn an_edit_that_its_pool_holds_back_still_restricts_the_port() -> Result<()> {
    let cluster = open_port(&["sourceRanges"]).await?;
    cluster.patch("balancerpools", "edge", json!({"spec": {"maxPortsPerNamespace": 1}})).await?;
    cluster.settled().await?;
    cluster.apply([service("web", "edge", &["7000", "7001"]).with(own_ranges("10.0.0.0/8"))]).await?;
    cluster.shows("portclaims", "service-web", "NamespaceLimit", "").await?;
    admits(&cluster, "10.0.0.0/8").await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_list_with_a_typo_admits_nobody_new() -> Result<()> {
    let cluster = open_port(&["sourceRanges"]).await?;
    cluster.patch("services", "web", own_ranges("10.1.0.0/16, 10.2.0.0/16")).await?;
    admits(&cluster, "10.1.0.0/16,10.2.0.0/16").await?;
    cluster.patch("services", "web", own_ranges("10.1.0.0/16, 192.168.0.0/1,6")).await?;
    cluster.shows("portclaims", "service-web", "InvalidAnnotation", "\"6\" is not a CIDR").await?;
    admits(&cluster, "10.1.0.0/16").await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_new_target_with_a_wider_list_never_opens_the_old_targets_pods() -> Result<()> {
    let cluster = open_port(&["sourceRanges"]).await?;
    let private = plain_service("db", &["7000"]).with(own_ranges("10.0.0.0/8"));
    cluster.apply([private, claim("written", "edge", "db", json!({}))]).await?;
    cluster.run(pod("db-1", "db", &[]), "198.18.0.2").await?;
    cluster.backends(7001, &["198.18.0.2:7000".into()]).await?;
    cluster.settled().await?;

    // The old pod stays for as long as its successor is refused.
    let described = json!({"status": "Succ", "settings": {"TCP": ["sourceRanges"]}});
    cluster.driver.react(move |hook, _| match hook {
        "describeDriver" => Some(Reaction::Reply(described.clone())),
        "ensureBackend" => Some(Reaction::fail("not yet")),
        _ => None,
    });
    cluster.apply([claim("written", "edge", "web", json!({}))]).await?;
    cluster.warns("written", "BackendsRegistered", "not yet").await?;
    cluster.backends(7001, &["198.18.0.2:7000".into()]).await?;
    assert_eq!(cluster.driver.requests("ensureLoadBalancer"), [Value::Null; 0]);

    enforce(&cluster.driver, &["sourceRanges"]);
    admits(&cluster, "").await?;
    let hooks: Vec<_> = cluster.driver.take_mutations().into_iter().map(|call| call.hook).collect();
    assert_eq!(hooks[hooks.len() - 2..], ["deregisterBackend", "ensureLoadBalancer"]);
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_claim_is_not_serving_before_its_first_backend_is_registered() -> Result<()> {
    let cluster = open_port(&[]).await?;
    cluster.driver.react_to("ensureBackend", Reaction::Reply(json!({"status": "Running"})));
    cluster.run(pod("slow-1", "slow", &[]), "198.18.0.2").await?;
    cluster.apply([service("slow", "edge", &["8000"])]).await?;
    let first = cluster.when("portclaims", "service-slow", |claim| claim["status"].is_object()).await?;
    assert_eq!(condition(&first, "Ready")["status"], "True");
    assert_eq!(condition(&first, "BackendsRegistered")["reason"], "Pending");
    cluster.driver.heal();
    cluster.when("portclaims", "service-slow", |claim| condition(claim, "BackendsRegistered").is_null()).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn ranges_that_are_patched_onto_a_generated_claim_get_an_event() -> Result<()> {
    let cluster = open_port(&["sourceRanges"]).await?;
    cluster.patch("services", "web", own_ranges("10.0.0.0/8")).await?;
    admits(&cluster, "10.0.0.0/8").await?;
    cluster.settled().await?;
    assert!(cluster.list("events").await?.iter().all(|event| event["reason"] != "EditReverted"));
    cluster.patch("portclaims", "service-web", listener(json!({"sourceRanges": ["10.1.0.0/16"]}))).await?;
    cluster.event("service-web", "EditReverted", "berth.dev/source-ranges").await?;
    cluster.finish().await
}

#[tokio::test]
async fn a_dry_run_lists_the_ports_that_would_lose_their_backends() -> Result<()> {
    let mut cluster = open_port(&[]).await?;
    cluster.kill_berth().await?;
    cluster.patch("services", "web", own_ranges("10.0.0.0/8")).await?;
    let kubeconfig = cluster.kubeconfig.to_str().unwrap().to_owned();
    let plan = cluster.ask(&["run", "--dry-run", "--apis=pools", "--kubeconfig", &kubeconfig]).await?;
    assert!(plan.contains("remove  Berth took the backends of service/default/web off 7000/TCP"), "{plan}");
    assert!(plan.contains("remove  edge-1: removing pod/default/web-1"), "{plan}");
    cluster.backends(7000, &[BACKEND.into()]).await?;
    cluster.start_berth().await?;
    cluster.backends(7000, &[]).await?;
    cluster.finish().await
}
