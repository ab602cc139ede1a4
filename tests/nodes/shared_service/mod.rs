//! The `service` driver under real traffic: with `static`, or with `BERTH_PROVIDER=metallb`.

mod agent;
mod flows;
mod lists;
mod matches;
mod old_clients;
mod tenants;

use anyhow::bail;
use berth_sandbox::nodes::addresses::{routed, routed_v6};

use crate::support::manifests::{annotated, pool};
use crate::support::*;

/// Installs Berth and the provider, and makes a pool with up to two balancers. `more` is merged into its spec.
async fn shared_pool(rig: &Rig, name: &str, family: &str, more: Value) -> Result<()> {
    rig.install(&[]).await?;
    add_pool(rig, name, family, more).await
}

async fn add_pool(rig: &Rig, name: &str, family: &str, more: Value) -> Result<()> {
    let service = match std::env::var("BERTH_PROVIDER").as_deref().unwrap_or("static") {
        "static" if family == "IPv6" => json!({"provider": "static", "addresses": [routed_v6(1), routed_v6(2)]}),
        "static" => json!({"provider": "static", "addresses": [routed(1), routed(2)]}),
        "metallb" => metallb::install(rig).await.map(|()| json!({"provider": "metallb", "ipFamily": family}))?,
        other => bail!("BERTH_PROVIDER is {other:?}, but must be static or metallb"),
    };
    let spec = json!({
        "driver": {"webhook": null, "service": service}, "create": {"max": 2}, "reclaimPolicy": "Delete",
        "ports": {"from": 7000, "to": 7999}, "maxListeners": 1000, "portCooldown": "0s",
    });
    rig.apply([pool(name, "", spec.with(more))]).await
}

/// A pod that claims its own ports.
fn claiming(name: &str, pool: &str, ports: &[&str]) -> Value {
    samples::pod(name, "arena", ports).with(annotated(json!({"berth.dev/pool": pool})))
}

/// Kills Berth's process with SIGKILL, and waits until the kubelet has started another and that is ready.
async fn kill_berth(rig: &Rig) -> Result<()> {
    let name = format!("{NAMESPACE}/berth-0");
    let container = |pod: &Value| pod["status"]["containerStatuses"][0].clone();
    let pod = rig.when("pods", &name, |pod| container(pod)["ready"] == true).await?;
    let id = container(&pod)["containerID"].take();
    rig.cluster.node(pod["spec"]["nodeName"].as_str().unwrap())?.kill_container(id.as_str().unwrap()).await?;
    rig.when("pods", &name, |pod| container(pod)["ready"] == true && container(pod)["containerID"] != id)
        .await
        .map(drop)
}
