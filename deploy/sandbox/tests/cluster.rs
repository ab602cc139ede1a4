//! The control plane and the kubelet together. One test, since starting a control plane is the slow part.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, ensure};
use berth_sandbox::{ControlPlane, Kubelet, Options, READY_ANNOTATION, Subnet, Tools, probe, wait_for};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch};
use kube::{Api, ResourceExt};
use serde_json::json;

const WEB: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - {name: web, image: web, ports: [{containerPort: 8080}, {containerPort: 5353, protocol: UDP}]}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  selector: {app: web}
  ports: [{name: tcp, port: 8080, nodePort: 30080}, {name: udp, port: 5353, protocol: UDP, nodePort: 30053}]
";

const GATED: &str = "
apiVersion: v1
kind: Pod
metadata: {name: gated, labels: {app: gated}}
spec:
  nodeName: node-1
  readinessGates: [{conditionType: example.com/registered}]
  terminationGracePeriodSeconds: 600
  containers:
    - {name: web, image: web, ports: [{containerPort: 8080}], lifecycle: {preStop: {sleep: {seconds: 600}}}}
---
apiVersion: v1
kind: Service
metadata: {name: gated}
spec:
  type: NodePort
  externalTrafficPolicy: Local
  selector: {app: gated}
  ports: [{port: 8080, nodePort: 30081}]
";

#[tokio::test]
async fn pods_and_node_ports_answer_as_the_cluster_changes() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let subnet = Subnet::reserve()?;
    let mut plane = ControlPlane::start(&Tools::find()?, dir.path(), Options::default()).await?;
    let kubelet = Kubelet::start(plane.client(), &subnet, 2).await?;

    a_deployment_answers_and_scales_down(&plane, &subnet).await?;
    other_identities_get_no_rights(&plane).await?;
    plane.stop_api_server().await?;
    plane.start_api_server().await?;
    a_pod_passes_its_gate_and_drains(&plane, &subnet).await?;

    probe::tcp((subnet.node(0), 30080)).await?;
    drop(kubelet);
    wait_until_closed((subnet.node(0), 30080).into()).await
}

async fn a_deployment_answers_and_scales_down(plane: &ControlPlane, subnet: &Subnet) -> Result<()> {
    plane.apply(WEB).await?;
    let pods = wait_for_pods(plane, "web", 2, "Ready", "True").await?;
    for pod in &pods {
        assert_eq!(probe::tcp((address(pod)?, 8080)).await?, pod.name_any());
        assert_eq!(probe::http((address(pod)?, 8080)).await?, pod.name_any());
        assert_eq!(probe::udp((address(pod)?, 5353)).await?, pod.name_any());
    }
    let names: BTreeSet<_> = pods.iter().map(Pod::name_any).collect();
    let through_node = async || probe::tcp((subnet.node(0), 30080)).await;
    let first = wait_for("the node port", through_node).await?;
    assert_eq!(BTreeSet::from([first, through_node().await?]), names);
    assert!(names.contains(&probe::udp((subnet.node(1), 30053)).await?));

    plane.kubectl(&["scale", "deployment/web", "--replicas=1"], "").await?;
    let kept = wait_for_pods(plane, "web", 1, "Ready", "True").await?[0].name_any();
    let removed = pods.iter().find(|pod| pod.name_any() != kept).context("both pods have one name")?;
    wait_until_closed((address(removed)?, 8080).into()).await?;
    assert_eq!([through_node().await?, through_node().await?], [kept.as_str(); 2]);
    Ok(())
}

async fn other_identities_get_no_rights(plane: &ControlPlane) -> Result<()> {
    plane.kubectl(&["create", "serviceaccount", "guest"], "").await?;
    let token = plane.kubectl(&["create", "token", "guest"], "").await?;
    let kubeconfig = plane.kubeconfig_for(&token, "default")?;
    let listed = plane.kubectl(&["--kubeconfig", &kubeconfig.to_string_lossy(), "get", "pods"], "").await;
    let refusal = listed.err().context("a guest can list pods")?.to_string();
    assert!(refusal.contains("system:serviceaccount:default:guest"), "{refusal}");
    Ok(())
}

async fn a_pod_passes_its_gate_and_drains(plane: &ControlPlane, subnet: &Subnet) -> Result<()> {
    plane.apply(GATED).await?;
    let pod = wait_for_pods(plane, "gated", 1, "ContainersReady", "True").await?.remove(0);
    assert_eq!(condition(&pod, "Ready"), Some("False"));

    let pods = Api::<Pod>::default_namespaced(plane.client());
    let gate = json!({"status": {"conditions": [{"type": "example.com/registered", "status": "True"}]}});
    pods.patch_status("gated", &Default::default(), &Patch::Strategic(gate)).await?;
    wait_for_pods(plane, "gated", 1, "Ready", "True").await?;
    assert_eq!(wait_for("its own node", async || probe::tcp((subnet.node(1), 30081)).await).await?, "gated");
    assert!(probe::tcp((subnet.node(0), 30081)).await.is_err());

    plane.kubectl(&["annotate", "pod/gated", &format!("{READY_ANNOTATION}=false")], "").await?;
    let pod = wait_for_pods(plane, "gated", 1, "Ready", "False").await?.remove(0);
    assert_eq!(condition(&pod, "example.com/registered"), Some("True"));
    assert!(probe::tcp((subnet.node(1), 30081)).await.is_err());

    plane.kubectl(&["delete", "pod/gated", "--wait=false"], "").await?;
    assert_eq!(probe::tcp((address(&pod)?, 8080)).await?, "gated");
    plane.kubectl(&["delete", "pod/gated", "--grace-period=1"], "").await?;
    wait_until_closed((address(&pod)?, 8080).into()).await
}

async fn wait_for_pods(plane: &ControlPlane, app: &str, count: usize, kind: &str, status: &str) -> Result<Vec<Pod>> {
    let api = Api::<Pod>::default_namespaced(plane.client());
    wait_for(&format!("{count} pods of {app} with {kind}={status}"), async || {
        let pods = api.list(&ListParams::default().labels(&format!("app={app}"))).await?.items;
        let found: Vec<_> = pods.iter().map(|pod| condition(pod, kind)).collect();
        ensure!(found == vec![Some(status); count], "found {found:?}");
        Ok(pods)
    })
    .await
}

async fn wait_until_closed(address: SocketAddr) -> Result<()> {
    wait_for("a port to close", async || probe::tcp(address).await.err().map(drop).context("it answers")).await
}

fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a str> {
    Some(&pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)?.status)
}

fn address(pod: &Pod) -> Result<Ipv4Addr> {
    Ok(pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()).context("the pod has no IP")?.parse()?)
}
