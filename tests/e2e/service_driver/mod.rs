//! The `service` driver. The test plays the provider, and no packet is sent.

pub mod agent;
mod backends;
mod old_clients;
mod provider;
mod providers;
mod ranges;
mod recognition;
mod repairs;
mod trials;

use std::collections::BTreeSet;

use crate::support::manifests::*;
use crate::support::*;

const SLICES: &str = "discovery.k8s.io/v1/endpointslices";
const ADDRESS: &str = "203.0.113.7";

async fn start() -> Result<Cluster> {
    Cluster::start(Setup { without_kubelet: true, ..Setup::default() }).await
}

fn shared(name: &str, service: Value, more: Value) -> Value {
    let spec = json!({
        "driver": {"webhook": null, "service": service}, "create": {"max": 1}, "ports": {"from": 7000, "to": 7049},
        "reclaimPolicy": "Delete", "portCooldown": "0s",
    });
    pool(name, "", spec.with(more))
}

pub fn static_pool(name: &str, more: Value) -> Value {
    shared(name, json!({"provider": "static", "addresses": [ADDRESS]}), more)
}

fn own(name: &str) -> String {
    format!("{NAMESPACE}/{name}")
}

fn port_names(service: &Value) -> Vec<&str> {
    service["spec"]["ports"].as_array().unwrap().iter().map(|port| port["name"].as_str().unwrap()).collect()
}

async fn has_ports(cluster: &Cluster, service: &str, names: &[&str]) -> Result<Value> {
    cluster.when("services", &own(service), |found| port_names(found) == names).await
}

/// Waits until a port leads to exactly these addresses, as kube-proxy would work it out.
pub async fn leads_to(cluster: &Cluster, service: &str, port: &str, wanted: &[&str]) -> Result<()> {
    wait_for(&format!("the endpoints of {port}"), async || {
        let mut found = BTreeSet::new();
        for slice in cluster.list(SLICES).await? {
            if slice["metadata"]["labels"]["kubernetes.io/service-name"] == service && slice["ports"][0]["name"] == port
            {
                let endpoints = slice["endpoints"].as_array().into_iter().flatten();
                found.extend(
                    endpoints
                        .map(|at| format!("{}:{}", at["addresses"][0].as_str().unwrap(), slice["ports"][0]["port"])),
                );
            }
        }
        ensure!(found == wanted.iter().map(ToString::to_string).collect(), "they are {found:?}");
        Ok(())
    })
    .await
}

async fn writes(cluster: &Cluster, plural: &str) -> Result<f64> {
    cluster.metric(&format!("berth_api_writes_total{{resource=\"{plural}\"")).await
}
