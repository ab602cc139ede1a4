//! A port for each pod of a StatefulSet, by `ClbIngress` range and by annotation.

use std::collections::{BTreeMap, BTreeSet};

use crate::clb::{APIS, ingress, says};
use crate::support::manifests::{With, annotated, pool, workload};
use crate::support::*;

const PODS: u16 = 100;
const START_PORT: u16 = 20_000;

/// Each pod's IP and what it reads of its endpoints, once all are Ready and none has one of the `old` IPs.
async fn ready_pods(
    cluster: &Cluster,
    old: &BTreeSet<String>,
) -> Result<(BTreeSet<String>, BTreeMap<String, Vec<Endpoint>>)> {
    let columns = r#"jsonpath={range .items[*]}{.metadata.name} {.status.podIP} {.status.conditions[?(@.type=="Ready")].status} {.metadata.annotations.berth\.dev/endpoints}{"\n"}{end}"#;
    wait_for("every pod to be Ready, with its endpoints", async || {
        let (mut ips, mut endpoints) = (BTreeSet::new(), BTreeMap::new());
        for line in cluster.plane.kubectl(&["get", "pods", "-n", "default", "-o", columns], "").await?.lines() {
            let [name, ip, "True", json] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { anyhow::bail!("{line}") };
            ensure!(!old.contains(ip), "{name} is not replaced");
            ips.insert(ip.to_owned());
            endpoints.insert(name.to_owned(), serde_json::from_str(json)?);
        }
        ensure!(endpoints.len() == usize::from(PODS), "there are {}", endpoints.len());
        Ok((ips, endpoints))
    })
    .await
}

async fn each_answers_on_its_own_ports(cluster: &Cluster, endpoints: &BTreeMap<String, Vec<Endpoint>>) -> Result<()> {
    for ordinal in 0..PODS {
        let name = format!("arena-{ordinal}");
        // Ready means registered, so there is nothing to wait for.
        assert_eq!(probe::tcp((cluster.subnet.balancer(1), START_PORT + ordinal)).await?, name);
        // A reload can lose a datagram.
        assert_eq!(wait_for("a datagram", async || Cluster::dial(&endpoints[&name][0]).await).await?, name);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a test of size; run `cargo test-size`"]
async fn a_hundred_pods_keep_their_ports_when_all_are_replaced() -> Result<()> {
    let cluster = Cluster::start(Setup { nginx: true, controllers: true, apis: APIS, ..Setup::default() }).await?;
    let existing = json!({"create": null, "existing": [{"id": cluster.subnet.balancer(1)}], "maxListeners": 2 * PODS});
    let range = json!({"serviceName": "arena", "namespace": "default", "startPort": START_PORT, "endIndex": PODS - 1});
    cluster
        .apply([
            pool("edge", &cluster.driver.url, existing),
            ingress("arena", "edge", json!({"statefulset": {"tcp": [range]}})),
        ])
        .await?;
    says(&cluster, "arena", "Abnormal", "no StatefulSet").await?;

    // The stand-in kubelet serves only declared ports, and all pods have one template.
    let ports: Vec<_> =
        (0..PODS).map(|ordinal| (START_PORT + ordinal).to_string()).chain(["7777/UDP".into()]).collect();
    let template = annotated(json!({"berth.dev/pool": "edge", "berth.dev/ports": "7777/UDP"}))
        .with(json!({"spec": {"readinessGates": [{"conditionType": "berth.dev/registered"}]}}));
    let set = workload("StatefulSet", "arena", PODS.into(), &ports.iter().map(String::as_str).collect::<Vec<_>>());
    cluster.apply([set.with(json!({"spec": {"template": template}}))]).await?;
    let (ips, before) = ready_pods(&cluster, &BTreeSet::new()).await?;
    says(&cluster, "arena", "Normal", "").await?;
    each_answers_on_its_own_ports(&cluster, &before).await?;

    cluster.delete("pods", "").await?;
    let (_, after) = ready_pods(&cluster, &ips).await?;
    assert_eq!(after, before);
    each_answers_on_its_own_ports(&cluster, &after).await?;
    assert!(cluster.driver.requests("deleteLoadBalancer").is_empty());

    cluster.patch("statefulsets", "arena", json!({"spec": {"replicas": PODS - 1}})).await?;
    cluster.gone("portclaims", "pod-arena-99").await?;
    wait_for("the scaled-away pod's listener to go", async || {
        ensure!(cluster.nginx_listeners().await?.len() == usize::from(2 * PODS - 1));
        Ok(())
    })
    .await?;
    cluster.finish().await
}
