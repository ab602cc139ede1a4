//! Rollouts that drop nothing, and backends under a slow or throttling driver.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::Instant;

use crate::support::manifests::{With, annotated, plain_service, pod, pool, service, workload};
use crate::support::*;

fn gated() -> Value {
    json!({"spec": {"readinessGates": [{"conditionType": "berth.dev/registered"}]}})
}

fn with_pre_stop(seconds: u32) -> Value {
    let lifecycle = json!({"preStop": {"sleep": {"seconds": seconds}}});
    json!({"spec": {"containers": [{"name": "app", "image": "app", "ports": [{"containerPort": 8000}], "lifecycle": lifecycle}]}})
}

fn has(pod: &Value, kind: &str) -> bool {
    condition(pod, kind)["status"] == "True"
}

async fn called(cluster: &Cluster, hook: &str, times: usize) -> Result<()> {
    wait_for(&format!("{times} calls of {hook}"), async || {
        let calls = cluster.driver.requests(hook).len();
        ensure!(calls >= times, "there are {calls}");
        Ok(())
    })
    .await
}

/// One replica, so that nginx has no other backend to hide a gap with.
#[tokio::test(flavor = "multi_thread")]
async fn a_gated_rollout_waits_for_a_slow_driver_and_fails_no_request() -> Result<()> {
    let cluster = Cluster::start(Setup { nginx: true, controllers: true, ..Setup::default() }).await?;
    let template = gated().with(with_pre_stop(4));
    let deployment = workload("Deployment", "web", 1, &[]).with(json!({"spec": {"template": template}}));
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("web", "edge", &["8000"])]).await?;
    let endpoint = cluster.ready("service-web").await?.remove(0);
    let address = SocketAddr::new(endpoint.address.parse()?, endpoint.external_port);
    cluster.apply([deployment]).await?;
    cluster.when("deployments", "web", |found| found["status"]["readyReplicas"] == 1).await?;

    let is_done = AtomicBool::new(false);
    let requests = async {
        let mut answers = Vec::new();
        while !is_done.load(Ordering::Relaxed) {
            answers.push(probe::http(address).await?);
        }
        anyhow::Ok(answers)
    };
    let rollouts = async {
        let roll = async |version: &str| {
            cluster
                .patch("deployments", "web", json!({"spec": {"template": annotated(json!({"version": version}))}}))
                .await
        };
        let rolled = async |version: &str| {
            let is_new = |pod: &Value| pod["metadata"]["annotations"]["version"] == version && has(pod, "Ready");
            wait_for("the rollout", async || {
                ensure!(matches!(&cluster.list("pods").await?[..], [only] if is_new(only)));
                Ok(())
            })
            .await
        };
        cluster.driver.take_mutations();
        cluster.driver.react_to("ensureBackend", Reaction::Reply(json!({"status": "Running"})));
        roll("2").await?;
        called(&cluster, "ensureBackend", 2).await?;
        let pods = cluster.list("pods").await?;
        assert!(pods.iter().all(|pod| has(pod, "ContainersReady") && pod["metadata"]["deletionTimestamp"].is_null()));
        assert_eq!((pods.len(), pods.iter().filter(|pod| has(pod, "Ready")).count()), (2, 1));

        cluster.driver.react(|_, _| Some(Reaction::Slow(700)));
        rolled("2").await?;
        roll("3").await?;
        rolled("3").await?;
        is_done.store(true, Ordering::Relaxed);
        Ok(())
    };
    let (answers, ()) = tokio::try_join!(requests, rollouts)?;
    assert!(answers.len() > 100, "there were only {} requests", answers.len());
    assert_eq!(answers.iter().collect::<BTreeSet<_>>().len(), 3);
    cluster.finish().await
}

/// Each case builds on what the one before has left.
#[apply(on_the_rig)]
async fn backends_follow_their_pods_whatever_else_the_driver_has_to_do() -> Result<()> {
    let mut cluster = Cluster::plain().await?;
    a_pod_learns_its_ports_once_a_balancer_is_added(&cluster).await?;

    let edge = pool("edge", &cluster.driver.url, json!({"maxListeners": 100, "create": {"max": 1}}));
    cluster.apply([edge, service("web", "edge", &["8000"]), pod("web-a", "web", &[]).with(with_pre_stop(30))]).await?;
    cluster.backends(8000, &[cluster.pod_ip("web-a").await? + ":8000"]).await?;
    a_drain_jumps_the_queue(&cluster).await?;
    a_restart_sends_only_the_real_change(&mut cluster).await?;
    throttling_one_operation_stalls_no_other(&cluster).await?;
    cluster.finish().await
}

async fn a_pod_learns_its_ports_once_a_balancer_is_added(cluster: &Cluster) -> Result<()> {
    let balancers = [json!({"id": "one", "address": "127.0.0.1"}), json!({"id": "two", "address": "127.0.0.2"})];
    let games = |count| {
        pool("games", &cluster.driver.url, json!({"create": null, "existing": balancers[..count], "maxListeners": 4}))
    };
    let game = |name| {
        let annotations = json!({"berth.dev/pool": "games", "berth.dev/ports": "7000-7002/UDP,tcp-9000"});
        pod(name, "game", &["9000"]).with(annotated(annotations)).with(gated())
    };
    let endpoints = async |name| {
        let is_bound = |pod: &Value| {
            has(pod, "berth.dev/registered") && pod["metadata"]["annotations"]["berth.dev/endpoints"].is_string()
        };
        let pod = cluster.when("pods", name, is_bound).await?;
        let found: Vec<Endpoint> =
            serde_json::from_str(pod["metadata"]["annotations"]["berth.dev/endpoints"].as_str().unwrap())?;
        anyhow::Ok(found.iter().map(|found| format!("{}:{}", found.address, found.external_port)).collect::<Vec<_>>())
    };
    cluster.apply([games(1), game("first")]).await?;
    assert_eq!(endpoints("first").await?, [7000, 7001, 7002, 9000].map(|port| format!("127.0.0.1:{port}")));
    cluster.apply([game("second")]).await?;
    cluster.shows("portclaims", "pod-second", "PoolFull", "").await?;
    cluster.apply([games(2)]).await?;
    assert_eq!(endpoints("second").await?, [7000, 7001, 7002, 9000].map(|port| format!("127.0.0.2:{port}")));
    Ok(())
}

/// Leaves 1,000 backends registered: 20 pods behind 50 listeners.
async fn a_drain_jumps_the_queue(cluster: &Cluster) -> Result<()> {
    let ports: Vec<_> = (10_000..10_050).map(|port| port.to_string()).collect();
    let bulk = plain_service("bulk", &ports.iter().map(String::as_str).collect::<Vec<_>>());
    // Without another pod, a terminating one would stay.
    cluster.apply([pod("web-spare", "web", &[])]).await?;
    let spare = cluster.pod_ip("web-spare").await? + ":8000";
    cluster.backends(8000, &[cluster.pod_ip("web-a").await? + ":8000", spare.clone()]).await?;
    cluster.apply_many((0..20).map(|index| pod(&format!("bulk-{index}"), "bulk", &[]))).await?;
    cluster.driver.take_mutations();
    cluster.driver.react_to("ensureBackend", Reaction::Slow(500));
    cluster.apply([bulk.with(annotated(json!({"berth.dev/pool": "edge"})))]).await?;
    called(cluster, "ensureBackend", 40).await?;

    cluster.delete("pods", "web-a").await?;
    cluster.backends(8000, &[spare]).await?;
    let sent = cluster.driver.requests("ensureBackend").len();
    assert!(sent < 500, "the drain came after {sent} of 1000 registrations");
    assert!(cluster.get("pods", "web-a").await?["metadata"]["deletionTimestamp"].is_string());
    cluster.driver.heal();
    cluster.end_pod("web-a").await?;
    cluster.end_pod("web-spare").await?;
    cluster.backends(8000, &[]).await?;
    wait_for("1,000 backends", async || {
        ensure!(cluster.driver.listeners().range(10_000..).map(|(_, backends)| backends.len()).sum::<usize>() == 1000);
        Ok(())
    })
    .await?;
    cluster.settled().await
}

async fn a_restart_sends_only_the_real_change(cluster: &mut Cluster) -> Result<()> {
    cluster.patch("balancerpools", "edge", json!({"spec": {"driver": {"webhook": {"callsPerSecond": 5}}}})).await?;
    cluster.settled().await?;
    cluster.kill_berth().await?;
    cluster.apply([pod("web-b", "web", &[])]).await?;
    let backend = cluster.pod_ip("web-b").await? + ":8000";
    cluster.driver.take_mutations();
    cluster.start_berth().await?;
    cluster.backends(8000, std::slice::from_ref(&backend)).await?;
    cluster.settled().await?;
    let mutations: Vec<_> = cluster
        .driver
        .take_mutations()
        .into_iter()
        .map(|call| (call.hook, call.request["backendAddr"].clone()))
        .collect();
    assert_eq!(mutations, [("ensureBackend".to_owned(), json!(backend))]);
    Ok(())
}

async fn throttling_one_operation_stalls_no_other(cluster: &Cluster) -> Result<()> {
    let started = Instant::now();
    cluster.driver.react_to("createLoadBalancer", Reaction::Status(429));
    cluster.apply([service("late", "edge", &["8100", "8101", "8102"])]).await?;
    called(cluster, "createLoadBalancer", 6).await?;
    cluster.apply([pod("web-c", "web", &[])]).await?;
    cluster.delete("pods", "web-b").await?;
    cluster.backends(8000, &[cluster.pod_ip("web-c").await? + ":8000"]).await?;
    let calls = cluster.driver.calls().len() as f64;
    assert!(calls <= 5.0 * (started.elapsed().as_secs_f64() + 1.0), "{calls} calls in {:?}", started.elapsed());

    let healed = Instant::now();
    cluster.driver.heal();
    cluster.ready("service-late").await?;
    assert!(healed.elapsed() < Duration::from_secs(30), "it backed off for {:?}", healed.elapsed());
    Ok(())
}

#[tokio::test]
async fn a_driver_with_plain_addresses_is_not_asked_for_them() -> Result<()> {
    let cluster = Cluster::with_nginx().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("web", "edge", &["8000"])]).await?;
    let endpoint = cluster.ready("service-web").await?.remove(0);
    // A poll lists the balancer once the driver has described itself.
    wait_for("the first poll", async || {
        let hooks: Vec<_> = cluster.driver.calls().into_iter().map(|call| call.hook).collect();
        Ok(ensure!(hooks.windows(2).any(|pair| pair == ["describeDriver", "listLoadBalancer"])))
    })
    .await?;
    cluster.apply([pod("web-1", "web", &["8000"])]).await?;
    cluster.answers(&endpoint, "web-1").await?;
    assert!(cluster.driver.requests("generateBackendAddr").is_empty());
    cluster.finish().await
}

#[apply(only_on_the_rig)]
async fn a_claims_ports_get_their_backends_together_if_they_open_within_a_moment() -> Result<()> {
    let cluster = Cluster::start(Setup { without_kubelet: true, ..Setup::default() }).await?;
    cluster.driver.react(|hook, request| {
        let is_second = hook == "createLoadBalancer" && request["lbSpec"]["listenerProtocol"] == "UDP";
        is_second.then_some(Reaction::Slow(30))
    });
    cluster.run(pod("dns-1", "dns", &[]), "10.0.0.1").await?;
    cluster
        .apply([pool("edge", &cluster.driver.url, json!({})), service("dns", "edge", &["8000", "8000/UDP"])])
        .await?;
    called(&cluster, "ensureBackend", 2).await?;
    cluster.tells(&["history"], "the driver put pod/default/dns-1:8000").await?;

    let history = cluster.ask(&["history", "-o", "json"]).await?;
    let records = history.lines().map(serde_json::from_str::<Value>).collect::<Result<Vec<_>, _>>()?;
    let opened: Vec<_> = records.iter().filter(|it| it["kind"] == "listener-created").map(|it| &it["time"]).collect();
    assert_eq!(opened, [opened[0]; 2]);
    cluster.finish().await
}
