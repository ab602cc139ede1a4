//! kubernetes/cloud-provider's service controller, with its real Events, retries and finalizer.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::{Duration, Instant};

use berth_sandbox::{Process, free_port};

use crate::support::manifests::*;
use crate::support::*;

struct Cloud {
    cluster: Cluster,
    url: String,
    _controller: Process,
}

impl Cloud {
    async fn start(max_listeners: u32) -> Result<Self> {
        let program = super::build("cloud-provider", ".")?;
        let cluster = Cluster::start(Setup { without_kubelet: true, ..Setup::default() }).await?;
        let address = format!("127.0.0.1:{}", free_port()?);
        let mut command = Command::new(program);
        command.arg("--kubeconfig").arg(cluster.plane.kubeconfig()).args(["--listen", &address]);
        let controller = Process::spawn("the service controller", command, &cluster.dir.path().join("cloud.log"))?;
        let cloud = Self { cluster, url: format!("http://{address}"), _controller: controller };
        wait_for("the cloud", async || cloud.set(json!({})).await).await?;

        let spec = json!({
            "driver": {"webhook": null, "service": {}}, "create": {"max": 6}, "maxListeners": max_listeners,
            "reclaimPolicy": "Delete", "portCooldown": "0s",
        });
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-1"}});
        cloud.cluster.apply([node, pool("edge", "", spec)]).await?;
        Ok(cloud)
    }

    /// Returns the cloud's state after that.
    async fn set(&self, fields: Value) -> Result<Value> {
        Ok(http_client().post(&self.url).json(&fields).send().await?.json().await?)
    }

    async fn ports(&self) -> Result<BTreeSet<String>> {
        let by_balancer: BTreeMap<String, Vec<String>> =
            serde_json::from_value(self.set(json!({})).await?["ports"].take())?;
        Ok(by_balancer
            .iter()
            .flat_map(|(name, ports)| ports.iter().map(move |port| format!("{name}/{port}")))
            .collect())
    }

    /// Returns its ports, once its claim is Ready with these. The cloud must have them by then.
    async fn serves(&self, name: &str, ports: &[&str]) -> Result<BTreeSet<String>> {
        self.cluster.apply([service(name, "edge", ports)]).await?;
        let endpoints = wait_for("its ports", async || {
            let endpoints = self.cluster.ready(&format!("service-{name}")).await?;
            ensure!(endpoints.len() == ports.len(), "it has {endpoints:?}");
            Ok(endpoints)
        });
        let endpoints = endpoints.await?;
        let (own, served) = (names_of(&endpoints), self.ports().await?);
        ensure!(own.is_subset(&served), "{name} is Ready on {own:?}, and the cloud has {served:?}");
        ensure!(endpoints.iter().all(|it| it.address.starts_with("203.0.113.")), "it is shown {endpoints:?}");
        Ok(own)
    }

    async fn has_exactly(&self, wanted: &BTreeSet<String>) -> Result<()> {
        wait_for("the cloud to have just the wanted ports", async || {
            let served = self.ports().await?;
            Ok(ensure!(served == *wanted, "it has {served:?}, and not {wanted:?}"))
        })
        .await
    }

    /// The ports that it has taken away since this was last asked.
    async fn take_removed(&self) -> Result<BTreeSet<String>> {
        let removed = serde_json::from_value(self.set(json!({})).await?["removed"].take())?;
        self.set(json!({"removed": []})).await.map(|_| removed)
    }
}

fn names_of(endpoints: &[Endpoint]) -> BTreeSet<String> {
    endpoints.iter().map(|it| format!("{}/{}-{}", it.balancer, it.protocol.to_lowercase(), it.external_port)).collect()
}

#[tokio::test]
#[ignore = "Go has to build the controller; run `cargo test-peers`"]
async fn joins_edits_drains_and_leaves_end_with_the_wanted_ports_and_touch_no_neighbour() -> Result<()> {
    const PORTS: [&[&str]; 3] = [&["7000"], &["7000", "7000/UDP"], &["7000", "7001/UDP", "7002"]];
    let seed = std::env::var("BERTH_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let mut random = fastrand::Rng::with_seed(seed);
    let cloud = Cloud::start(6).await?;
    let cluster = &cloud.cluster;
    let mut held = BTreeMap::from([("first".to_owned(), cloud.serves("first", PORTS[0]).await?)]);
    for _ in 0..24 {
        let name = format!("app{}", random.u8(..4));
        let mut untouched = held.clone();
        match (random.u8(..8), untouched.remove(&name)) {
            (0..2, Some(_)) => {
                held.remove(&name);
                cluster.delete("services", &name).await?;
                cluster.gone("portclaims", &format!("service-{name}")).await?;
            }
            (2, Some(ports)) => {
                let balancer = ports.first().and_then(|port| port.split('/').next()).unwrap();
                untouched.retain(|_, ports| ports.iter().all(|port| !port.starts_with(&format!("{balancer}/"))));
                cluster.patch("balancers", balancer, json!({"spec": {"drain": true}})).await?;
                cluster.gone("balancers", balancer).await?;
                for (name, ports) in &mut held {
                    *ports = names_of(&cluster.ready(&format!("service-{name}")).await?);
                }
            }
            // An edit cannot grow past its balancer's room, so only a new claim gets the most ports.
            (_, Some(ports)) => drop(held.insert(name.clone(), cloud.serves(&name, PORTS[ports.len() / 3]).await?)),
            (_, None) => drop(held.insert(name.clone(), cloud.serves(&name, PORTS[random.usize(..3)]).await?)),
        }
        cloud.has_exactly(&held.values().flatten().cloned().collect()).await?;
        let removed = cloud.take_removed().await?;
        ensure!(untouched.values().all(|ports| ports.is_disjoint(&removed)), "BERTH_SEED={seed}: {removed:?} went");
    }
    cloud.cluster.finish().await
}

#[tokio::test]
#[ignore = "Go has to build the controller; run `cargo test-peers`"]
async fn a_port_that_makes_it_refuse_the_whole_service_fails_alone() -> Result<()> {
    let cloud = Cloud::start(50).await?;
    let mut wanted = cloud.serves("first", &["7000"]).await?;
    cloud.set(json!({"refusesUDP": true})).await?;
    cloud.cluster.apply([service("game", "edge", &["7001/UDP"])]).await?;
    wanted.extend(cloud.serves("beside", &["7002"]).await?);
    cloud.cluster.shows("portclaims", "service-game", "DriverFailing", "cannot be made").await?;
    wanted.extend(cloud.serves("late", &["7003"]).await?);
    cloud.has_exactly(&wanted).await?;
    cloud.cluster.finish().await
}

#[tokio::test]
#[ignore = "Go has to build the controller; run `cargo test-peers`"]
async fn after_a_hundred_quick_changes_a_passing_error_holds_a_port_only_until_its_retries() -> Result<()> {
    let cloud = Cloud::start(200).await?;
    let cluster = &cloud.cluster;
    cloud.serves("first", &["7000"]).await?;
    for index in 1..=100 {
        cluster.apply([service(&format!("app{index}"), "edge", &[&(7000 + index).to_string()])]).await?;
        // Each fifth waits for a sync, so that the changes do not share a few.
        if index % 5 == 0 {
            let port = format!("edge-1/tcp-{}", 7000 + index);
            wait_for("a sync", async || Ok(ensure!(cloud.ports().await?.contains(&port)))).await?;
        }
    }
    cluster.all_ready(101).await?;
    let events = cluster.list("events").await?;
    let told: u64 =
        events.iter().filter(|it| it["reason"] == "EnsuredLoadBalancer").filter_map(|it| it["count"].as_u64()).sum();
    let syncs = cloud.set(json!({"passingErrors": 1})).await?["syncs"].as_u64().unwrap();
    assert!(told < syncs, "it has told of all its {syncs} syncs");

    let asked = Instant::now();
    cloud.serves("late", &["8000"]).await?;
    println!("it told of {told} of {syncs} syncs, and the port after the error took {:?}", asked.elapsed());
    assert_eq!(cloud.set(json!({})).await?["passingErrors"], 0);
    assert!(asked.elapsed() < Duration::from_secs(120));
    cloud.cluster.finish().await
}
