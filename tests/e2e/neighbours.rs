//! Berth beside other controllers that write to the same objects.

use std::time::Duration;

use tokio::time::Instant;

use crate::support::manifests::*;
use crate::support::*;

const GATE: &str = "berth.dev/registered";
const WARM: &str = "example.com/warm";

fn gated_pod(name: &str, gates: &[&str]) -> Value {
    let gates: Vec<_> = gates.iter().map(|gate| json!({"conditionType": gate})).collect();
    pod(name, "web", &[]).with(json!({"spec": {"readinessGates": gates}}))
}

async fn gate_is(cluster: &Cluster, pod: &str, status: &str) -> Result<()> {
    cluster.when("pods", pod, |pod| condition(pod, GATE)["status"] == status).await.map(drop)
}

fn classed(name: &str) -> Value {
    let spec = json!({"type": "LoadBalancer", "loadBalancerClass": "berth.dev/berth"});
    service(name, "edge", &["8000"]).with(json!({"spec": spec}))
}

#[apply(on_the_rig)]
async fn an_annotation_that_is_always_undone_is_written_a_few_times_and_told_of_once() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("web", "edge", &["8000"])]).await?;
    let is_annotated = |service: &Value| service["metadata"]["annotations"]["berth.dev/endpoints"].is_string();
    let started = Instant::now();
    for _ in 0..4 {
        cluster.when("services", "web", is_annotated).await?;
        cluster.patch("services", "web", annotated(json!({"berth.dev/endpoints": null}))).await?;
    }
    cluster.when("services", "web", is_annotated).await?;
    assert!(started.elapsed() >= Duration::from_secs(15), "five writes in {:?}", started.elapsed());
    let mut events = cluster.list("events").await?;
    events.retain(|event| event["reason"] == "AnnotationContested");
    assert_eq!(events.len(), 1);
    cluster.ready_on("service-web", &[8000]).await?;
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_pod_is_a_backend_only_while_every_other_gate_is_open() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let edge = pool("edge", &cluster.driver.url, json!({}));
    cluster.apply([edge, service("web", "edge", &["8000"]), gated_pod("web-1", &[GATE, WARM])]).await?;
    let backend = [format!("{}:8000", cluster.pod_ip("web-1").await?)];
    let pod = cluster.when("pods", "web-1", |pod| condition(pod, "ContainersReady")["status"] == "True").await?;
    assert_ne!(condition(&pod, GATE)["status"], "True");
    cluster.settled().await?;
    cluster.backends(8000, &[]).await?;

    for (status, backends) in [("True", &backend[..]), ("False", &[]), ("True", &backend)] {
        let patch = json!({"status": {"conditions": [{"type": WARM, "status": status}]}});
        let path = "/api/v1/namespaces/default/pods/web-1/status";
        cluster.request("PATCH", path, "application/strategic-merge-patch+json", &patch).await?;
        cluster.backends(8000, backends).await?;
        gate_is(&cluster, "web-1", status).await?;
    }
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn a_gate_opens_when_its_claim_moves_away_from_a_dead_driver() -> Result<()> {
    let (cluster, dying) = (Cluster::plain().await?, TestDriver::in_memory().await);
    let pools = [pool("old", &dying.url, json!({})), pool("new", &cluster.driver.url, json!({}))];
    cluster.apply(pools).await?;
    cluster.apply([plain_service("web", &["8000"]), claim("web", "old", "web", json!({}))]).await?;
    cluster.ready("web").await?;
    dying.react(|_, _| Some(Reaction::fail("dead")));
    cluster.apply([gated_pod("web-1", &[GATE])]).await?;
    wait_for("a failed call", async || Ok(ensure!(!dying.requests("generateBackendAddr").is_empty()))).await?;

    cluster.patch("portclaims", "web", json!({"spec": {"pool": "new"}})).await?;
    gate_is(&cluster, "web-1", "True").await?;
    assert_eq!(cluster.driver.listeners()[&8000].len(), 1);
    dying.heal();
    cluster.finish().await
}

#[apply(on_the_rig)]
async fn kube_proxy_is_never_told_to_take_the_shared_address() -> Result<()> {
    let cluster = Cluster::plain().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), classed("web")]).await?;
    let is_proxied = |service: &Value| service["status"]["loadBalancer"]["ingress"][0]["ipMode"] == "Proxy";
    let mut service = cluster.when("services", "web", is_proxied).await?;
    // As an upgrade to 1.30 leaves it.
    service["status"]["loadBalancer"]["ingress"][0]["ipMode"] = json!("VIP");
    cluster.patch("services", "default/web/status", json!({"status": service["status"]})).await?;
    cluster.when("services", "web", is_proxied).await?;
    cluster.finish().await
}

#[tokio::test]
async fn a_server_that_drops_ip_mode_is_given_no_ip() -> Result<()> {
    let api_server_flags = &["--feature-gates=ServiceLoadBalancerClass=true"];
    let setup = Setup { kubernetes: Some("1.21.2"), api_server_flags, without_berth: true, ..Setup::default() };
    let mut cluster = Cluster::start(Setup { without_kubelet: true, ..setup }).await?;
    // That server refuses the CRDs' schemas, which play no part here.
    for mut crd in serde_saphyr::from_multiple::<Value>(&berth(&["crds", "pools"]).await?)? {
        let version = &mut crd["spec"]["versions"][0];
        version["schema"]["openAPIV3Schema"] = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        cluster.plane.kubectl(&["create", "-f", "-"], &crd.to_string()).await?;
    }
    cluster.plane.kubectl(&["wait", "--for=condition=Established", "crd", "--all"], "").await?;
    cluster.start_berth().await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), classed("web")]).await?;
    cluster.ready_on("service-web", &[8000]).await?;
    cluster.event("web", "AddressNotPublished", "before Kubernetes 1.30").await?;
    assert_eq!(cluster.get("services", "web").await?["status"]["loadBalancer"], json!({}));
    cluster.finish().await
}
