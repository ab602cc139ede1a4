//! Kills and restarts under constant churn, and two Berths at once.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::support::manifests::*;
use crate::support::*;

const SERVICES: u32 = 12;

/// Services and pods that come and go at random, and every port that each was ever shown to have.
struct Churn {
    random: RefCell<fastrand::Rng>,
    /// By the UID of the Service.
    shown: RefCell<BTreeMap<String, (String, u16)>>,
}

impl Churn {
    fn new() -> Self {
        let seed = std::env::var("BERTH_SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
        eprintln!("BERTH_SEED={seed}");
        Self { random: fastrand::Rng::with_seed(seed).into(), shown: RefCell::default() }
    }

    fn below(&self, bound: u32) -> u32 {
        self.random.borrow_mut().u32(..bound)
    }

    /// Churns for a random while. An object that is not there to delete is no matter.
    async fn run(&self, cluster: &Cluster) -> Result<()> {
        for _ in 0..=self.below(25) {
            let name = format!("s{}", self.below(SERVICES));
            let (pod_name, ports) = (format!("{name}-{}", self.below(3)), ["8000", "8000/UDP"]);
            match self.below(8) {
                0 => drop(cluster.delete("services", &name).await),
                1 | 2 => drop(cluster.delete("pods", &pod_name).await),
                3 | 4 => cluster.apply([service(&name, "edge", &ports[..=self.below(2) as usize])]).await?,
                _ => cluster.apply([pod(&pod_name, &name, &ports)]).await?,
            }
            self.check_ports(cluster).await?;
        }
        Ok(())
    }

    /// No port has two owners, and the TCP port that a Service always has never moves.
    async fn check_ports(&self, cluster: &Cluster) -> Result<()> {
        for balancer in cluster.list("balancers").await? {
            let grants = balancer["status"]["grants"].as_array().cloned().unwrap_or_default();
            let sockets: BTreeSet<_> =
                grants.iter().map(|grant| format!("{}/{}", grant["externalPort"], grant["protocol"])).collect();
            ensure!(sockets.len() == grants.len(), "a port is doubled: {grants:?}");
        }
        for service in cluster.list("services").await? {
            let Some(endpoints) = service["metadata"]["annotations"]["berth.dev/endpoints"].as_str() else { continue };
            for endpoint in
                serde_json::from_str::<Vec<Endpoint>>(endpoints)?.into_iter().filter(|found| found.protocol == "TCP")
            {
                let now = (endpoint.address, endpoint.external_port);
                let before = self.shown.borrow_mut().insert(service["metadata"]["uid"].to_string(), now.clone());
                ensure!(before.as_ref().is_none_or(|before| *before == now), "a port moved from {before:?}: {service}");
            }
        }
        Ok(())
    }

    /// nginx has exactly the listeners and backends that the cluster calls for.
    async fn converge(&self, cluster: &Cluster) -> Result<()> {
        wait_for("nginx to match the cluster", async || {
            let (pods, mut wanted) = (cluster.list("pods").await?, BTreeMap::new());
            let is_steady = |pod: &Value| {
                pod["metadata"]["deletionTimestamp"].is_null() && condition(pod, "Ready")["status"] == "True"
            };
            ensure!(pods.iter().all(is_steady), "a pod is starting or stopping");
            for service in
                cluster.list("services").await?.iter().filter(|found| found["metadata"]["name"] != "kubernetes")
            {
                let endpoints =
                    service["metadata"]["annotations"]["berth.dev/endpoints"].as_str().context("no endpoints yet")?;
                let endpoints: Vec<Endpoint> = serde_json::from_str(endpoints)?;
                ensure!(
                    Some(endpoints.len()) == service["spec"]["ports"].as_array().map(Vec::len),
                    "a port is missing: {service}"
                );
                let own = pods.iter().filter(|pod| pod["metadata"]["labels"]["app"] == service["metadata"]["name"]);
                let backends: BTreeSet<_> =
                    own.map(|pod| format!("{}:8000", pod["status"]["podIP"].as_str().unwrap())).collect();
                for Endpoint { address, external_port, protocol, .. } in endpoints {
                    ensure!(
                        wanted.insert(format!("{address}:{external_port}/{protocol}"), backends.clone()).is_none(),
                        "a port is doubled"
                    );
                }
            }
            let listeners = cluster.nginx_listeners().await?.into_iter();
            let found: BTreeMap<_, BTreeSet<String>> = listeners
                .map(|(key, mut held)| (key, serde_json::from_value(held["backends"].take()).unwrap()))
                .collect();
            Ok(ensure!(found == wanted, "it has {found:?}, not {wanted:?}"))
        })
        .await?;
        self.check_ports(cluster).await
    }
}

async fn churning_cluster() -> Result<(Cluster, Churn)> {
    let cluster = Cluster::with_nginx().await?;
    // With room for a UDP port beside every TCP port, no edit has to wait.
    cluster
        .apply([pool(
            "edge",
            &cluster.driver.url,
            json!({"portCooldown": "1s", "existing": [{"id": cluster.subnet.balancer(1)}], "create": null}),
        )])
        .await?;
    Ok((cluster, Churn::new()))
}

#[tokio::test]
async fn kills_at_random_moments_move_and_leak_nothing() -> Result<()> {
    let (mut cluster, churn) = churning_cluster().await?;
    for round in 0..std::env::var("BERTH_KILL_ROUNDS").map_or(10, |rounds| rounds.parse().unwrap()) {
        churn.run(&cluster).await?;
        cluster.kill_berth().await?;
        if round % 5 == 4 {
            cluster.nginx.as_mut().unwrap().restart().await?;
        }
        // Not waited for, so that some kills come while it starts.
        cluster.berth = Some(cluster.spawn_berth("a")?);
        if churn.below(3) > 0 {
            cluster.berth().wait_ready().await?;
        }
    }
    churn.converge(&cluster).await?;
    assert!(!cluster.ask(&["history", "-o", "json"]).await?.contains(r#""kind":"recovery""#));
    cluster.finish().await
}

#[tokio::test]
async fn api_server_restarts_move_and_leak_nothing() -> Result<()> {
    let (mut cluster, churn) = churning_cluster().await?;
    for _ in 0..2 {
        churn.run(&cluster).await?;
        cluster.plane.stop_api_server().await?;
        wait_for("the fence to close", async || Ok(ensure!(cluster.metric("berth_ready").await? == 0.0))).await?;
        cluster.plane.start_api_server().await?;
        churn.run(&cluster).await?;
    }
    churn.converge(&cluster).await?;
    // A starting API server refuses everyone until it has read the roles, which is no missing permission.
    std::fs::write(cluster.data_dir().with_extension("log"), "")?;
    cluster.finish().await
}

#[tokio::test]
async fn only_the_holder_of_the_lease_acts() -> Result<()> {
    let mut cluster = Cluster::start(Setup { args: &["--lease-duration=15s"], ..Setup::default() }).await?;
    let epoch = async |cluster: &Cluster| {
        let lease = cluster.get("coordination.k8s.io/v1/leases", "berth-system/berth").await?;
        Ok::<u64, anyhow::Error>(
            lease["metadata"]["annotations"]["berth.dev/epoch"].as_str().context("no epoch")?.parse()?,
        )
    };
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("a", "edge", &["8000"])]).await?;
    let granted = cluster.ready("service-a").await?;
    cluster.kill_berth().await?;
    copy_volume(&cluster.data_dir(), &cluster.dir.path().join("clone/controller"))?;
    cluster.start_berth().await?;
    assert_eq!(cluster.berth().process().log().matches("waiting for the Lease").count(), 0);
    assert_eq!(epoch(&cluster).await?, 2);

    let clone = cluster.spawn_berth("clone")?;
    wait_for("the clone to wait", async || Ok(ensure!(clone.process().log().contains("waiting for the Lease"))))
        .await?;
    cluster.apply([service("b", "edge", &["8000"])]).await?;
    cluster.ready_on("service-b", &[8001]).await?;
    assert_eq!(epoch(&cluster).await?, 2);

    // The holder is paused while a failing call waits to be retried.
    let is_failing = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(true));
    let failing = is_failing.clone();
    cluster
        .driver
        .react(move |_, _| failing.load(std::sync::atomic::Ordering::SeqCst).then(|| Reaction::fail("not now")));
    cluster.apply([service("c", "edge", &["8000"])]).await?;
    cluster.shows("portclaims", "service-c", "DriverFailing", "not now").await?;
    let paused = cluster.berth.replace(clone).unwrap();
    paused.process().signal(Signal::SIGSTOP)?;
    is_failing.store(false, std::sync::atomic::Ordering::SeqCst);
    cluster.berth().wait_ready().await?;
    cluster.ready_on("service-c", &[8002]).await?;
    cluster.settled().await?;
    cluster.driver.take_mutations();
    paused.process().signal(Signal::SIGCONT)?;
    assert!(!paused.process().wait().await.success());
    assert!(paused.process().log().contains("another Berth has taken the Lease"));
    assert_eq!((cluster.driver.take_mutations().len(), cluster.driver.made().len()), (0, 4));

    // SIGTERM is quick with a call hanging, and hands the Lease over. The first volume is now behind.
    cluster.driver.react_to("createLoadBalancer", Reaction::Hang);
    cluster.apply([service("d", "edge", &["8000"])]).await?;
    wait_for("the call", async || Ok(ensure!(!cluster.driver.requests("createLoadBalancer").is_empty()))).await?;
    let started = Instant::now();
    assert!(
        cluster.berth.take().unwrap().process().terminate().await?.success()
            && started.elapsed() < Duration::from_secs(10)
    );
    cluster.driver.heal();
    cluster.start_berth().await?;
    assert_eq!(cluster.berth().process().log().matches("waiting for the Lease").count(), 0);
    cluster.event("edge", "Recovered", "the log is stale").await?;
    cluster.ready_on("service-d", &[8003]).await?;
    assert_eq!(
        (cluster.ready("service-a").await?, cluster.driver.made().len(), epoch(&cluster).await?),
        (granted, 5, 4)
    );
    cluster.finish().await
}
