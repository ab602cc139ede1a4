//! Which ports a pod publishes when it names none.

use crate::support::manifests::*;
use crate::support::*;

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

fn container(name: &str, ports: &[u16]) -> Value {
    let ports: Vec<_> = ports.iter().map(|port| json!({"containerPort": port})).collect();
    json!({"name": name, "image": name, "ports": ports})
}

fn claiming(name: &str, containers: &[(&str, &[u16])]) -> Value {
    let containers: Vec<_> = containers.iter().map(|(name, ports)| container(name, ports)).collect();
    object("v1", "Pod", name, json!({"containers": containers})).with(annotated(json!({"berth.dev/pool": "edge"})))
}

async fn start() -> Result<Cluster> {
    let cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({}))]).await?;
    Ok(cluster)
}

#[apply(on_the_rig)]
async fn a_pod_publishes_its_own_ports_and_never_a_sidecars() -> Result<()> {
    let cluster = start().await?;
    let by_default = |name: &str| annotated(json!({DEFAULT_CONTAINER: name}));
    let native = container("proxy", &[15090]).with(json!({"restartPolicy": "Always"}));
    let written = json!({"target": {"kind": "Pod"}});
    cluster
        .apply([
            claiming("named", &[("proxy", &[15090]), ("app", &[7000])]).with(by_default("app")),
            claiming("only", &[("logs", &[]), ("app", &[7001])]),
            claiming("native", &[("app", &[7002])]).with(json!({"spec": {"initContainers": [native]}})),
            claiming("meshed", &[("linkerd-proxy", &[4143, 4191]), ("app", &[7003])]),
            claiming("bare", &[("app", &[7004]), ("istio-proxy", &[15090])])
                .with(json!({"metadata": {"annotations": null}})),
            claim("written", "edge", "bare", written),
            claiming("unclear", &[("app", &[7005]), ("metrics", &[9090])]),
            claiming("silent", &[("app", &[]), ("linkerd-proxy", &[4191])]),
            claiming("quiet", &[("app", &[]), ("metrics", &[9090])]).with(by_default("app")),
        ])
        .await?;
    for (name, port) in ["pod-named", "pod-only", "pod-native", "pod-meshed", "written"].into_iter().zip(7000..) {
        cluster.ready_on(name, &[port]).await?;
    }
    cluster.shows("portclaims", "pod-unclear", "PortsUnclear", "berth.dev/ports").await?;
    for name in ["pod-silent", "pod-quiet"] {
        cluster.shows("portclaims", name, "NoPorts", "berth.dev/ports").await?;
    }
    cluster.patch("pods", "unclear", annotated(json!({"berth.dev/ports": "7005"}))).await?;
    cluster.ready_on("pod-unclear", &[7005]).await?;
    assert!(cluster.driver.listeners().into_keys().eq(7000..=7005));
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn the_ports_that_a_pod_has_stay_until_it_goes() -> Result<()> {
    let mut cluster = start().await?;
    let meshed = claiming("meshed", &[("app", &[7000]), ("istio-proxy", &[15090])]);
    let unclear = claiming("unclear", &[("app", &[7001]), ("metrics", &[9090])]);
    // This leaves the log as 0.1.0 did for a pod that named no ports.
    let naming = |ports: Value| annotated(json!({"berth.dev/ports": ports}));
    cluster.apply([meshed.clone().with(naming(json!("7000,15090"))), unclear.with(naming(json!("7001,9090")))]).await?;
    cluster.all_ready(2).await?;
    cluster.settled().await?;
    cluster.kill_berth().await?;
    for name in ["meshed", "unclear"] {
        cluster.patch("pods", name, naming(Value::Null)).await?;
    }

    for loses_log in [false, true] {
        cluster.kill_berth().await?;
        if loses_log {
            cluster.lose_volume()?;
        }
        cluster.start_berth().await?;
        cluster.settled().await?;
        cluster.ready_on("pod-meshed", &[7000, 15090]).await?;
        cluster.ready_on("pod-unclear", &[7001, 9090]).await?;
        assert_eq!(cluster.driver.requests("deleteLoadBalancer"), [Value::Null; 0]);
    }

    cluster.kill_berth().await?;
    cluster.end_pod("meshed").await?;
    cluster.apply([meshed]).await?;
    cluster.start_berth().await?;
    cluster.ready_on("pod-meshed", &[7000]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_stateful_sets_next_pod_keeps_its_numbers_closed_until_it_names_its_ports() -> Result<()> {
    let cluster = Cluster::start(Setup { without_kubelet: true, ..Setup::default() }).await?;
    let set = workload("StatefulSet", "db", 1, &["7000"]);
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), set]).await?;
    let unclear = claiming("db-0", &[("app", &[7000]), ("metrics", &[9090])]);
    let naming = |ports: &str| annotated(json!({"berth.dev/ports": ports}));
    cluster.run(unclear.clone().with(naming("7000,9090")), "198.18.0.1").await?;
    cluster.backends(9090, &["198.18.0.1:9090".into()]).await?;

    cluster.end_pod("db-0").await?;
    cluster.run(unclear, "198.18.0.2").await?;
    cluster.shows("portclaims", "pod-db-0", "PortsUnclear", "berth.dev/ports").await?;
    cluster.settled().await?;
    assert_eq!(cluster.driver.listeners(), [(7000, [].into()), (9090, [].into())].into());

    cluster.patch("pods", "db-0", naming("7000")).await?;
    cluster.backends(7000, &["198.18.0.2:7000".into()]).await?;
    cluster.ready_on("pod-db-0", &[7000]).await?;
    cluster.finish().await
}
