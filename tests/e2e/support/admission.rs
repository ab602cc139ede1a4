//! The chart's admission on a real API server: the guard of Services, and Berth's webhooks for LBCF's objects.

use anyhow::{Context, Result, ensure};
use berth_sandbox::{ControlPlane, Tools, wait_for};
use serde_json::{Value, json};

use super::chart::Rendered;
use super::manifests::{With, annotated, object, plain_service};
use super::objects::{Objects, is_not_found};

/// Berth registers the loopback URL that it gets, which stands for the chart's Service.
pub const WEBHOOKS_FLAG: &str = "--admission-listen=127.0.0.1:0";
const GROUP: &str = "admissionregistration.k8s.io/v1";
const LBCF: &str = "lbcf.tkestack.io/v1beta1";

/// Returns once the API server enforces the guard.
pub async fn install_guard(tools: &Tools, plane: &ControlPlane) -> Result<()> {
    let objects = Objects::new(plane.client());
    // The one that the probe tries comes last.
    let mut guards: Vec<_> = Rendered::with(tools, &["pools"])?.guards().cloned().collect();
    guards.sort_by_key(|object| object["metadata"]["name"] == "berth-service-guard");
    objects.apply(guards).await?;

    objects.apply([plain_service("probe", &["80"]).with(annotated(json!({"berth.dev/claim": "a probe"})))]).await?;
    let edit = annotated(json!({"kubernetes.io/elb.autocreate": "{}"}));
    wait_for("the guard to hold", async || {
        let path = "/api/v1/namespaces/default/services/probe?dryRun=All";
        let refusal = objects.request("PATCH", path, "application/merge-patch+json", &edit).await.err();
        Ok(ensure!(refusal.context("it is allowed")?.to_string().contains("shares")))
    })
    .await?;
    objects.delete("services", "probe").await
}

/// Until the API server has learnt of a new Berth's certificate, it admits everything.
pub async fn wait_for_webhooks(objects: &Objects) -> Result<()> {
    let try_to_create = async |plural: &str, object: &Value| {
        let path = format!("/apis/{LBCF}/namespaces/kube-system/{plural}?dryRun=All");
        objects.request("POST", &path, "application/json", object).await
    };
    let name = "kube-system/lbcf-probe";
    let driver =
        object(LBCF, "LoadBalancerDriver", name, json!({"driverType": "Webhook", "url": "http://127.0.0.1:1"}));
    let balancer = object(LBCF, "LoadBalancer", name, json!({"lbDriver": "lbcf-none", "lbSpec": {"name": "probe"}}));
    wait_for("admission", async || {
        let admitted = try_to_create("loadbalancerdrivers", &driver).await?;
        ensure!(admitted["spec"]["webhooks"].is_array(), "it fills in no defaults");
        let reply = try_to_create("loadbalancers", &balancer).await;
        Ok(ensure!(format!("{reply:?}").contains("there is no LoadBalancerDriver"), "{reply:?}"))
    })
    .await
}

/// The API server may go on calling them for a while. That harms no later test, since they fail open.
pub async fn remove_webhooks(objects: &Objects) -> Result<()> {
    for step in ["mutating", "validating"] {
        match objects.delete(&format!("{GROUP}/{step}webhookconfigurations"), "/berth-lbcf").await {
            Err(error) if is_not_found(&error) => {}
            outcome => outcome?,
        }
    }
    Ok(())
}
