//! Gateway API, with its own CRDs.

mod agents;
mod classes;
mod gateways;
mod routes;
mod weights;

use crate::support::gateway::*;
use crate::support::manifests::*;
use crate::support::*;

const CLASSES: &str = "gateway.networking.k8s.io/v1/gatewayclasses";

/// With a pool `edge`, into whose spec `more` is merged, and its class `berth`.
async fn start(setup: Setup, crds: &str, more: Value) -> Result<Cluster> {
    let mut cluster = Cluster::start(Setup { apis: &["pools", "gateway"], without_berth: true, ..setup }).await?;
    cluster.apply_crds(crds).await?;
    cluster.start_berth().await?;
    for namespace in ["team-a", "team-b"] {
        cluster.plane.create_namespace(namespace).await?;
    }
    cluster.apply([pool("edge", &cluster.driver.url, more), class("berth", "edge")]).await?;
    Ok(cluster)
}

/// Waits until the conditions at `pointer` in the status say this of the present spec, such as
/// `Accepted=False/UnsupportedProtocol`. Returns the object.
async fn says(cluster: &Cluster, kind: &str, name: &str, pointer: &str, wanted: &[&str]) -> Result<Value> {
    let holds = |found: &Value| {
        let conditions = found.pointer(&format!("/status{pointer}/conditions")).and_then(Value::as_array);
        let current =
            conditions.into_iter().flatten().filter(|it| it["observedGeneration"] == found["metadata"]["generation"]);
        let told: Vec<_> =
            current.map(|it| format!("{}={}/{}", it["type"], it["status"], it["reason"]).replace('"', "")).collect();
        wanted.iter().all(|wanted| told.iter().any(|told| told.starts_with(wanted)))
    };
    cluster.when(kind, name, holds).await.with_context(|| format!("{pointer} should say {wanted:?}"))
}

/// Waits until the Gateway is programmed, and returns its address.
async fn address_of(cluster: &Cluster, name: &str) -> Result<String> {
    let gateway = says(cluster, GATEWAYS, name, "", &["Accepted=True", "Programmed=True"]).await?;
    Ok(gateway["status"]["addresses"][0]["value"].as_str().context("no address")?.to_owned())
}

/// A Service on port 8000 with one pod, whose backend this returns.
async fn app(cluster: &Cluster, name: &str) -> Result<String> {
    let label = name.rsplit('/').next().unwrap();
    cluster.apply([plain_service(name, &["8000", "8000/UDP"]), pod(name, label, &["8000", "8000/UDP"])]).await?;
    Ok(format!("{}:8000", cluster.pod_ip(name).await?))
}
