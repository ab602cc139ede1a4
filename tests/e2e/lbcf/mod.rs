//! LBCF's objects, on a driver that only knows LBCF's protocol.

mod adoption;
mod as_lbcf;
mod churn;
mod deletion;
mod history;
mod node_ports;
mod policies;
mod predecessor;
mod restores;
mod timing;
mod traffic;
mod walk_through;

use std::collections::BTreeSet;

use crate::support::manifests::*;
use crate::support::*;

const NEW: &str = "lbcf.tkestack.io";
const OLD: &str = "lbcf.tke.cloud.tencent.com";
const DRIVERS: &str = "lbcf.tkestack.io/v1beta1/loadbalancerdrivers";
const BALANCERS: &str = "lbcf.tkestack.io/v1beta1/loadbalancers";
const GROUPS: &str = "lbcf.tkestack.io/v1beta1/backendgroups";
const RECORDS: &str = "lbcf.tkestack.io/v1beta1/backendrecords";
const BINDS: &str = "lbcf.tkestack.io/v1/binds";
const QUICK: [&str; 3] = ["--min-retry-delay=50ms", "--retry-delay-step=50ms", "--max-retry-delay=400ms"];

/// Without a kubelet, so that a test sets each pod's status.
fn setup() -> Setup {
    Setup { apis: &["lbcf", "lbcf-old"], args: &QUICK, without_kubelet: true, ..Setup::default() }
}

fn lbcf(kind: &str, name: &str, spec: Value) -> Value {
    object(&format!("{NEW}/{}", if kind == "Bind" { "v1" } else { "v1beta1" }), kind, name, spec)
}

fn driver(url: &str) -> Value {
    lbcf("LoadBalancerDriver", "kube-system/lbcf-driver", json!({"driverType": "Webhook", "url": url}))
}

fn balancer(name: &str, more: Value) -> Value {
    lbcf("LoadBalancer", name, json!({"lbDriver": "lbcf-driver", "lbSpec": {"name": name}}).with(more))
}

fn pods_of(app: &str, protocol: &str) -> Value {
    json!({"ports": [{"port": 8000, "protocol": protocol}], "byLabel": {"selector": {"app": app}}})
}

fn group(name: &str, balancer: &str, app: &str, more: Value) -> Value {
    lbcf("BackendGroup", name, json!({"loadBalancers": [balancer], "pods": pods_of(app, "TCP")}).with(more))
}

fn bind(name: &str, balancers: &[&str], app: &str) -> Value {
    let entry = |name: &&str| json!({"name": name, "driver": "lbcf-driver", "spec": {"name": name}});
    lbcf(
        "Bind",
        name,
        json!({"loadBalancers": balancers.iter().map(entry).collect::<Vec<_>>(), "pods": pods_of(app, "udp")}),
    )
}

/// A pod at 127.0.8.`host`.
async fn run_pod(cluster: &Cluster, name: &str, app: &str, host: u8) -> Result<()> {
    cluster.apply([pod(name, app, &["8000"])]).await?;
    let ip = format!("127.0.8.{host}");
    let conditions = json!([{"type": "Ready", "status": "True"}]);
    set_status(
        cluster,
        "pods",
        name,
        json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "conditions": conditions}),
    )
    .await
}

async fn set_status(cluster: &Cluster, kind: &str, name: &str, status: Value) -> Result<()> {
    let name = if name.contains('/') { name.to_owned() } else { format!("default/{name}") };
    cluster.patch(kind, &format!("{name}/status"), json!({"status": status})).await
}

/// Waits until the driver's balancer of this name has exactly the pods at these hosts.
async fn has_pods(cluster: &Cluster, balancer: &str, hosts: &[u8]) -> Result<()> {
    let wanted: BTreeSet<_> = hosts.iter().map(|host| format!("127.0.8.{host}:8000")).collect();
    wait_for(&format!("the backends of {balancer}"), async || {
        let made = cluster.driver.made();
        let found: Vec<_> = made.iter().filter(|(info, _)| info["name"] == balancer).map(|(_, all)| all).collect();
        Ok(ensure!(found == [&wanted], "they are {found:?}, not {wanted:?}"))
    })
    .await
}

/// Waits until there are this many records, all registered.
async fn records(cluster: &Cluster, kind: &str, count: usize) -> Result<Vec<Value>> {
    wait_for(&format!("{count} records"), async || {
        let all = cluster.list(kind).await?;
        let registered = all.iter().filter(|record| condition(record, "Registered")["status"] == "True").count();
        ensure!(all.len() == count && registered == count, "{registered} of {} are registered", all.len());
        Ok(all)
    })
    .await
}

async fn is_refused(cluster: &Cluster, object: Value, cause: &str) -> Result<()> {
    let error = cluster.apply([object]).await.err().with_context(|| format!("not refused with {cause:?}"))?;
    Ok(ensure!(error.to_string().contains(cause), "{error}"))
}
