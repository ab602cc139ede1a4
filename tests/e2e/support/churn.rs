//! Constant change, and what must hold throughout it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::manifests::*;
use super::*;

const SERVICES: u32 = 12;

/// Services and pods that come and go at random, and every port that each was ever shown to have.
pub struct Churn {
    random: RefCell<fastrand::Rng>,
    /// By the UID of the Service.
    shown: RefCell<BTreeMap<String, (String, u16)>>,
}

impl Churn {
    pub fn new() -> Self {
        let seed = std::env::var("BERTH_SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
        eprintln!("BERTH_SEED={seed}");
        Self { random: fastrand::Rng::with_seed(seed).into(), shown: RefCell::default() }
    }

    pub fn below(&self, bound: u32) -> u32 {
        self.random.borrow_mut().u32(..bound)
    }

    /// Churns for a random while. An object that is not there to delete is no matter.
    pub async fn run(&self, cluster: &Cluster) -> Result<()> {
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
    pub async fn check_ports(&self, cluster: &Cluster) -> Result<()> {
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
    pub async fn converge(&self, cluster: &Cluster) -> Result<()> {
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

/// With room for a UDP port beside every TCP port, no edit has to wait.
pub fn pool_for_churn(cluster: &Cluster) -> Value {
    let spec = json!({"portCooldown": "1s", "existing": [{"id": cluster.subnet.balancer(1)}], "create": null});
    pool("edge", &cluster.driver.url, spec)
}
