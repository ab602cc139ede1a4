//! One agent with 100 ports, and with 10,000. It writes the objects that Berth would, so only the agent is measured.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_sandbox::NAMESPACE;
use berth_sandbox::nodes::addresses::routed;
use berth_sandbox::nodes::{NodeCluster, Protocol};
use berth_sandbox::wait_for;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::table::{self, Samples};
use super::{DATA_ROUNDS, FIRST_PLAIN, PODS_NODE, at, round_trip_micros, send};

const FIRST_ADDRESS: u8 = 100;
const FIRST_PORT: u16 = 10_000;
const CHANGES: usize = 200;
/// As `/proc` counts CPU time.
const MILLIS_A_TICK: f64 = 10.0;

struct Figures {
    millis_a_change: f64,
    /// As shares of a plain Service's in the same round.
    round_trips: Samples,
}

pub async fn measure(cluster: &NodeCluster) -> Result<()> {
    let pod: Value = serde_json::from_str(&cluster.kubectl(&["get", "pod", "target", "-o", "json"], "").await?)?;
    let endpoint = json!({
        "addresses": [pod["status"]["podIP"]], "nodeName": PODS_NODE, "targetRef": {"uid": pod["metadata"]["uid"]},
        "conditions": {"ready": false, "serving": true, "terminating": false},
    });
    add_balancer(cluster, 0, 100, &endpoint).await?;
    let few = figures(cluster, &endpoint).await?;
    for index in 1..=10 {
        add_balancer(cluster, index, 990, &endpoint).await?;
    }
    let many = figures(cluster, &endpoint).await?;

    let [cost, baseline] = [&many, &few].map(|figures| Samples(vec![figures.millis_a_change]));
    table::row("The agent's CPU time for one change, at 10,000 ports against 100", &cost, &baseline, "ms");
    table::row(
        "A round trip beside a plain Service's, at 10,000 ports against 100",
        &many.round_trips,
        &few.round_trips,
        "×",
    );
    let status = fs::read_to_string(format!("{}/status", agents_folder()?))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    table::alone("The agent's peak memory, at 10,000 ports", peak.trim());
    Ok(())
}

fn slices() -> String {
    format!("/apis/discovery.k8s.io/v1/namespaces/{NAMESPACE}/endpointslices")
}

/// Each port has a list, and leads to the pod.
async fn add_balancer(cluster: &NodeCluster, index: u8, count: u16, endpoint: &Value) -> Result<()> {
    let (name, numbers) = (format!("many-{index}"), FIRST_PORT..FIRST_PORT + count);
    let ports: Vec<_> =
        numbers.clone().map(|it| json!({"name": format!("udp-{it}"), "protocol": "UDP", "port": it})).collect();
    let spec = json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "ports": ports});
    // kube-proxy skips it, or its syncs would take both cores from what is measured.
    let labels = json!({"service.kubernetes.io/service-proxy-name": "none"});
    let services = format!("/api/v1/namespaces/{NAMESPACE}/services");
    send(cluster, "POST", &services, json!({"metadata": {"name": name, "labels": labels}, "spec": spec})).await?;
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": routed(FIRST_ADDRESS + index)}]}}});
    send(cluster, "PATCH", &format!("{services}/{name}/status"), status).await?;

    let add_slice = async |number: u16| {
        let terms = json!({"claim": format!("pod/default/{name}-{number}"), "sourceRanges": "192.0.2.0/24"});
        let mut labels = labels.clone();
        labels["kubernetes.io/service-name"] = name.clone().into();
        labels["endpointslice.kubernetes.io/managed-by"] = "berth.dev".into();
        let metadata = json!({"name": format!("{name}-udp-{number}"), "labels": labels, "annotations": {"berth.dev/agent": terms.to_string()}});
        let ports = json!([{"name": format!("udp-{number}"), "protocol": "UDP", "port": 7777}]);
        send(
            cluster,
            "POST",
            &slices(),
            json!({"metadata": metadata, "addressType": "IPv4", "ports": ports, "endpoints": [endpoint]}),
        )
        .await
    };
    futures::stream::iter(numbers).map(add_slice).buffered(8).try_collect::<()>().await?;
    let last = at(FIRST_ADDRESS + index, FIRST_PORT + count - 1);
    wait_for("the last port", async || cluster.outside().ask(Protocol::Udp, last).await.map(drop)).await
}

async fn figures(cluster: &NodeCluster, endpoint: &Value) -> Result<Figures> {
    let door = at(FIRST_ADDRESS, FIRST_PORT);
    let mut round_trips = Samples::default();
    for _ in 0..DATA_ROUNDS {
        round_trips
            .0
            .push(round_trip_micros(cluster, door).await? / round_trip_micros(cluster, at(FIRST_PLAIN, 7000)).await?);
    }

    // The port loses its pod and gets it back.
    let (path, before) = (format!("{}/many-0-udp-{FIRST_PORT}", slices()), agents_ticks()?);
    for change in 0..CHANGES {
        let has_pod = change % 2 == 1;
        send(cluster, "PATCH", &path, json!({"endpoints": Vec::from_iter(has_pod.then_some(endpoint))})).await?;
        sleep(Duration::from_millis(100)).await;
        wait_for("the change", async || {
            let answer = timeout(Duration::from_millis(50), cluster.outside().ask(Protocol::Udp, door)).await;
            ensure!(matches!(answer, Ok(Ok(_))) == has_pod);
            Ok(())
        })
        .await?;
    }
    Ok(Figures { millis_a_change: (agents_ticks()? - before) * MILLIS_A_TICK / CHANGES as f64, round_trips })
}

/// The folder in `/proc` of the agent on the entry node.
fn agents_folder() -> Result<String> {
    let folders = fs::read_dir("/proc")?.flatten().map(|entry| entry.path().display().to_string());
    let is_it = |folder: &String| {
        fs::read_to_string(format!("{folder}/cmdline")).is_ok_and(|it| it.contains("\0agent\0--node=node-1\0"))
    };
    let [only] = &folders.filter(is_it).collect::<Vec<_>>()[..] else {
        anyhow::bail!("another cluster's agents are running")
    };
    Ok(only.clone())
}

/// With those of the programs that it has run.
fn agents_ticks() -> Result<f64> {
    let stat = fs::read_to_string(format!("{}/stat", agents_folder()?))?;
    stat.split(' ').skip(13).take(4).map(|ticks| Ok(ticks.parse::<f64>()?)).sum()
}
