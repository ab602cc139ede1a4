//! A cluster that refuses, throttles, goes back or is rebuilt, and replicas that cannot go on.

mod joint_claims;
mod leadership;
mod rebuilds;
mod refusals;
mod rollbacks;

use crate::support::manifests::*;
use crate::support::*;

const SLICES: &str = "discovery.k8s.io/v1/endpointslices";

async fn start() -> Result<Cluster> {
    Cluster::start(Setup { without_kubelet: true, ..Setup::default() }).await
}

fn webhook_pool(cluster: &Cluster) -> Value {
    pool("edge", &cluster.driver.url, json!({"reclaimPolicy": "Delete", "portCooldown": "1s"}))
}

fn service_pool() -> Value {
    let driver =
        json!({"webhook": null, "service": {"provider": "static", "addresses": ["203.0.113.7", "203.0.113.8"]}});
    pool("edge", "", json!({"driver": driver, "create": {"max": 2}, "reclaimPolicy": "Delete", "portCooldown": "1s"}))
}

/// Adds the Service `name` with one pod, and waits until that serves.
async fn join(cluster: &Cluster, name: &str, host: u8) -> Result<Vec<Endpoint>> {
    cluster.run(pod(name, name, &[]), &format!("198.18.0.{host}")).await?;
    cluster.apply([service(name, "edge", &["7000"])]).await?;
    cluster.ready(&format!("service-{name}")).await
}

async fn set_drain(cluster: &Cluster, drain: bool) -> Result<()> {
    cluster.patch("balancers", "edge-1", json!({"spec": {"drain": drain}})).await
}

async fn moves_to(cluster: &Cluster, balancer: &str) -> Result<()> {
    let is_there = |service: &Value| {
        let endpoints = service["metadata"]["annotations"]["berth.dev/endpoints"].as_str().unwrap_or_default();
        endpoints.contains(balancer) && endpoints.matches("edge-").count() == 1
    };
    cluster.when("services", "web", is_there).await.map(drop)
}
