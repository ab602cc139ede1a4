//! Wiping a control plane. One test, since starting a control plane is the slow part.

use anyhow::{Context, Result};
use berth_sandbox::{Baseline, ControlPlane, Options, ScratchDir, Signal, Tools, wait_for};

const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";

const OBJECTS: &str = "
apiVersion: v1
kind: Namespace
metadata: {name: team}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: team, finalizers: [example.com/held]}
spec: {type: NodePort, clusterIP: 10.96.0.80, ports: [{port: 80, nodePort: 30080}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: guest}
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: held, finalizers: [example.com/held]}
";

const WEBHOOKS: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: empty}
";

#[tokio::test]
async fn a_control_plane_is_restored_whole_or_refused() -> Result<()> {
    let dir = ScratchDir::create()?;
    let mut plane = ControlPlane::start(&Tools::find()?, dir.path(), Options::without_controllers()).await?;
    let baseline = Baseline::record(&plane).await?;
    let before = names(&plane).await?;

    // Creating them again needs their names, the cluster IP and the node port to be free.
    for _ in 0..2 {
        plane.apply_crds(CRD).await?;
        wait_for("Widgets to be served", async || plane.kubectl(&["get", "widgets"], "").await).await?;
        plane.kubectl(&["create", "-f", "-"], OBJECTS).await?;
        plane.kubectl(&["label", "namespace", "default", "changed=yes"], "").await?;
        baseline.restore(&mut plane).await?;
        assert_eq!(names(&plane).await?, before);
        assert!(!plane.kubectl(&["get", "namespace", "default", "--show-labels"], "").await?.contains("changed"));
    }

    plane.apply(WEBHOOKS).await?;
    assert!(refusal(&baseline, &mut plane).await?.contains("configures admission"));
    plane.kubectl(&["label", "clusterrole", "view", "changed=yes"], "").await?;
    assert!(refusal(&baseline, &mut plane).await?.contains("clusterroles/view was changed"));
    plane.api_server().signal(Signal::SIGSTOP)?;
    assert!(refusal(&baseline, &mut plane).await?.contains("was signalled"));
    Ok(())
}

async fn names(plane: &ControlPlane) -> Result<String> {
    let kinds = "namespaces,services,clusterroles,crds,apiservices";
    plane.kubectl(&["get", kinds, "--all-namespaces", "-o", "name"], "").await
}

async fn refusal(baseline: &Baseline, plane: &mut ControlPlane) -> Result<String> {
    Ok(baseline.restore(plane).await.err().context("it was restored")?.to_string())
}
