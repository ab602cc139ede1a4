//! A cluster whose `LoadBalancer` Services a real controller serves, and what that has made in its cloud.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use berth_sandbox::{Process, free_port};
use serde::Deserialize;

use super::programs;
use crate::support::manifests::*;
use crate::support::*;

/// Names such as `edge-1/tcp-7010`.
pub type Ports = BTreeSet<String>;

#[derive(Debug, Deserialize)]
pub struct Ledger {
    pub listeners: BTreeMap<String, Listener>,
    /// Those that have been removed, replaced or emptied.
    cut: Ports,
}

#[derive(Debug, Deserialize)]
pub struct Listener {
    #[serde(default)]
    pub targets: Vec<String>,
}

pub struct Cloud {
    processes: Vec<Process>,
    pub cluster: Cluster,
    pub url: String,
    /// The numbers that every balancer has, with or without a claim.
    pub anchors: &'static [u16],
}

impl Cloud {
    pub async fn without_provider() -> Result<Self> {
        let cluster = Cluster::start(Setup { without_kubelet: true, ..Setup::default() }).await?;
        Ok(Self { processes: Vec::new(), cluster, url: String::new(), anchors: &[] })
    }

    pub fn spawn(&mut self, name: &str, command: Command) -> Result<&Process> {
        self.processes.push(programs::spawn(&self.cluster, name, command)?);
        Ok(self.processes.last().unwrap())
    }

    /// Starts the program of `tests/peers/` that keeps the ledger.
    pub async fn start_keeper(&mut self, program: &str, args: &[&str]) -> Result<()> {
        let address = format!("127.0.0.1:{}", free_port()?);
        let mut command = programs::command(program);
        command.arg("--kubeconfig").arg(self.cluster.plane.kubeconfig()).args(["--listen", &address]).args(args);
        self.url = format!("http://{address}");
        self.spawn(program, command)?;
        self.processes.last().unwrap().wait_for("the ledger", async || self.ledger().await.map(drop)).await
    }

    /// The pool is called `edge`.
    pub async fn apply_pool(&self, driver: Value, more: Value) -> Result<()> {
        let spec = json!({
            "driver": {"service": driver}, "create": {"max": 6}, "maxListeners": 8, "ports": {"from": 7000, "to": 8099},
            "reclaimPolicy": "Delete", "portCooldown": "0s",
        });
        let pool = pool("edge", "", spec.with(more)).with(json!({"spec": {"driver": {"webhook": null}}}));
        self.cluster.apply([pool]).await
    }

    pub async fn ledger(&self) -> Result<Ledger> {
        Ok(http_client().get(format!("{}/ledger", self.url)).send().await?.json().await?)
    }

    pub async fn ports(&self) -> Result<Ports> {
        Ok(self.ledger().await?.listeners.into_keys().collect())
    }

    /// The ports that have been cut since this was last asked.
    pub async fn take_cut(&self) -> Result<Ports> {
        Ok(http_client().delete(format!("{}/ledger", self.url)).send().await?.json::<Ledger>().await?.cut)
    }

    /// Applies a Service, and returns its ports once its claim is Ready. The cloud must have them by then.
    pub async fn serves(&self, name: &str, ports: &[&str]) -> Result<Ports> {
        self.cluster.apply([service(name, "edge", ports)]).await?;
        self.is_ready(name, ports.len()).await
    }

    pub async fn is_ready(&self, name: &str, count: usize) -> Result<Ports> {
        let endpoints = wait_for("its ports", async || {
            let endpoints = self.cluster.ready(&format!("service-{name}")).await?;
            ensure!(endpoints.len() == count, "it has {endpoints:?}");
            Ok(endpoints)
        });
        let own: Ports = endpoints.await?.iter().map(name_of).collect();
        let served = self.ports().await?;
        ensure!(own.is_subset(&served), "{name} is Ready on {own:?}, and the cloud has {served:?}");
        Ok(own)
    }

    /// Apart from its anchors, and the one port that a balancer without claims must have.
    pub async fn has_exactly(&self, wanted: &Ports) -> Result<()> {
        let is_anchor = |port: &str| self.anchors.iter().any(|number| port.ends_with(&format!("-{number}")));
        let is_placeholder =
            |port: &str| port.ends_with("/tcp-7000") && wanted.iter().all(|it| balancer_of(it) != balancer_of(port));
        wait_for("the cloud to have just the wanted ports", async || {
            let mut served = self.ports().await?;
            served.retain(|port| wanted.contains(port) || !is_anchor(port) && !is_placeholder(port));
            Ok(ensure!(served == *wanted, "it has {served:?}, and not {wanted:?}"))
        })
        .await
    }

    /// Ends a test with its outcome. After a failure it shows what the provider said.
    pub async fn finish(self, outcome: Result<()>) -> Result<()> {
        if outcome.is_err() {
            let events = self.cluster.list("events").await?;
            events
                .iter()
                .for_each(|it| eprintln!("{} {} {} {}", it["lastTimestamp"], it["count"], it["reason"], it["message"]));
            self.processes.iter().for_each(|process| eprintln!("{}", process.log_tail()));
        }
        outcome?;
        self.cluster.finish().await
    }
}

fn name_of(endpoint: &Endpoint) -> String {
    format!("{}/{}-{}", endpoint.balancer, endpoint.protocol.to_lowercase(), endpoint.external_port)
}

pub fn balancer_of(port: &str) -> &str {
    port.split('/').next().unwrap()
}
