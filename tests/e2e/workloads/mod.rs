//! What databases, DNS servers and game servers need. The tests play the kubelet, so a deleted pod
//! stays terminating until they end it.

mod addresses;
mod backends;
mod drains;
mod own_ports;
mod several_pools;

use crate::support::manifests::*;
use crate::support::*;

const SLICES: &str = "discovery.k8s.io/v1/endpointslices";

async fn start() -> Result<Cluster> {
    Cluster::start(Setup { without_kubelet: true, ..Setup::default() }).await
}

/// A pod that claims 7777/UDP for itself.
fn arena(name: &str, pools: &str) -> Value {
    pod(name, "arena", &["7777/UDP"]).with(annotated(json!({"berth.dev/pool": pools})))
}

/// A pool on the `service` driver, which can create a balancer at each of `addresses`.
fn pool_at(name: &str, addresses: &[&str], more: Value) -> Value {
    let driver = json!({"webhook": null, "service": {"provider": "static", "addresses": addresses}});
    pool(name, "", json!({"driver": driver, "create": {"max": addresses.len()}}).with(more))
}

/// Waits until a claim is Ready at exactly these places, each written `ADDRESS:PORT`.
async fn is_at(cluster: &Cluster, claim: &str, wanted: &[&str]) -> Result<()> {
    wait_for(&format!("{claim} to be at {wanted:?}"), async || {
        let endpoints = cluster.ready(claim).await?;
        let found: Vec<_> = endpoints.iter().map(|at| format!("{}:{}", at.address, at.external_port)).collect();
        Ok(ensure!(found == wanted, "it is at {found:?}"))
    })
    .await
}

/// Waits until the in-memory driver's listener on `port` has exactly these backends.
async fn leads_to(cluster: &Cluster, port: u16, wanted: &[&str]) -> Result<()> {
    cluster.backends(port, &wanted.iter().map(ToString::to_string).collect::<Vec<_>>()).await
}

/// Like [`leads_to`], once Berth has done all that it means to.
async fn still_leads_to(cluster: &Cluster, port: u16, wanted: &[&str]) -> Result<()> {
    cluster.settled().await?;
    let found = cluster.driver.listeners().remove(&port).context("there is no listener")?;
    Ok(ensure!(found.iter().eq(wanted), "port {port} leads to {found:?}"))
}

fn assert_no_terms_reached(driver: &TestDriver) {
    for call in driver.calls() {
        let given = format!("{} {}", call.request["attributes"], call.request["parameters"]);
        assert!(!given.contains("berth.dev/"), "{call:?}");
    }
}
