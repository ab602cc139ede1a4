//! From `LoadBalancer` Services to shared ports.

mod argo;
mod default_class;
mod old_provider;
mod page;
mod plan;
mod ports;
mod streams;

use crate::support::manifests::*;
use crate::support::*;

const PAGE: &str = "from-loadbalancer-services.md";

fn load_balancer(name: &str, ports: &[&str]) -> Value {
    plain_service(name, ports).with(json!({"spec": {"type": "LoadBalancer"}}))
}

fn classed(name: &str, ports: &[&str]) -> Value {
    load_balancer(name, ports).with(json!({"spec": {"loadBalancerClass": "berth.dev/berth"}}))
}

/// A pool of the `service` driver with this many addresses, from `203.0.113.1` on.
fn static_pool(name: &str, count: u8, more: Value) -> Value {
    let addresses: Vec<_> = (1..=count).map(|index| format!("203.0.113.{index}")).collect();
    let driver = json!({"webhook": null, "service": {"provider": "static", "addresses": addresses}});
    pool(name, "", json!({"driver": driver, "create": {"max": count}}).with(more))
}

async fn without_berth() -> Result<Cluster> {
    Cluster::start(Setup { without_berth: true, without_kubelet: true, ..Setup::default() }).await
}

/// Gives a Service an address, as its provider would.
async fn provide(cluster: &Cluster, service: &str, ip: &str) -> Result<()> {
    let name = if service.contains('/') { service.to_owned() } else { format!("default/{service}") };
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}});
    cluster.patch("services", &format!("{name}/status"), status).await
}

/// Saves a file in the test's folder, and returns its path.
fn save(cluster: &Cluster, name: &str, content: impl AsRef<[u8]>) -> Result<String> {
    let path = cluster.dir.path().join(name);
    std::fs::write(&path, content)?;
    Ok(path.display().to_string())
}

async fn plan(cluster: &Cluster, args: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&cluster.operate(&[&["plan", "-o", "json"], args].concat()).await?)?)
}

async fn lacks(cluster: &Cluster, claim: &str, kind: &str) -> Result<()> {
    cluster.when("portclaims", claim, |claim| claim["status"].is_object() && condition(claim, kind).is_null()).await?;
    Ok(())
}
