//! The Helm chart, rendered. Tests run Berth under its account and with its arguments.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use berth_sandbox::{ControlPlane, NAMESPACE, Tools};
use serde_json::{Value, json};
use tokio::sync::Mutex;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Those whose CRDs the chart installs.
pub const APIS: [&str; 4] = ["pools", "lbcf", "lbcf-old", "clb-ingress"];

/// Runs `helm VERB berth CHART`, or `helm uninstall berth`, in Berth's namespace.
pub async fn helm(tools: &Tools, verb: &str, args: &[&str]) -> Result<String> {
    let mut helm = tokio::process::Command::new(tools.path("helm"));
    helm.args([verb, "berth"]).args((verb != "uninstall").then(|| format!("{ROOT}/deploy/chart")));
    let output = helm.args(["--namespace", NAMESPACE]).args(args).output().await?;
    let warnings = String::from_utf8(output.stderr)?;
    ensure!(output.status.success() && !warnings.contains("PodSecurity"), "helm {verb}: {warnings}");
    Ok(String::from_utf8(output.stdout)?)
}

/// The chart's objects with these APIs switched on. Helm runs once for each set.
async fn rendered(tools: &Tools, apis: &[&str]) -> Result<Vec<Value>> {
    static BY_SWITCHES: Mutex<BTreeMap<String, Vec<Value>>> = Mutex::const_new(BTreeMap::new());
    let switches = APIS.iter().chain(&["gateway"]).map(|api| format!("apis.{api}={}", apis.contains(api)));
    let switches = switches.collect::<Vec<_>>().join(",");
    let mut by_switches = BY_SWITCHES.lock().await;
    if let Some(objects) = by_switches.get(&switches) {
        return Ok(objects.clone());
    }
    let yaml = helm(tools, "template", &["--set", &switches, "--set", "installCRDs=false,tenantRoles=false"]).await?;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&yaml)?;
    by_switches.insert(switches, objects.clone());
    Ok(objects)
}

/// Gives the chart's account its roles. Returns a kubeconfig for it, and the chart's arguments less
/// those that name an address or a path in the pod.
pub async fn account(tools: &Tools, plane: &ControlPlane, apis: &[&str]) -> Result<(PathBuf, Vec<String>)> {
    let objects = rendered(tools, apis).await?;
    for object in objects.iter().filter(|object| object["spec"].is_null()) {
        let kind = format!("{}s", object["kind"].as_str().context("no kind")?.to_lowercase());
        let group = if kind == "serviceaccounts" { "/api/v1" } else { "/apis/rbac.authorization.k8s.io/v1" };
        let scope = if kind.starts_with("cluster") { String::new() } else { format!("/namespaces/{NAMESPACE}") };
        post(plane, &format!("{group}{scope}/{kind}"), object).await?;
    }
    let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
    let token = post(plane, &format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/berth/token"), &request).await?;
    let kubeconfig = plane.kubeconfig_for(token["status"]["token"].as_str().context("no token")?, NAMESPACE)?;

    let set = objects.iter().find(|object| object["kind"] == "StatefulSet").context("no StatefulSet")?;
    let container = &set["spec"]["template"]["spec"]["containers"][0];
    let mut args: Vec<String> = serde_json::from_value(container["args"].clone())?;
    args.retain(|arg| arg != "run" && !arg.starts_with("--listen") && !arg.starts_with("--admission"));
    let served = container["env"].as_array().into_iter().flatten().find(|variable| variable["name"] == "BERTH_APIS");
    args.push(format!("--apis={}", served.and_then(|variable| variable["value"].as_str()).context("no APIs")?));
    Ok((kubeconfig, args))
}

async fn post(plane: &ControlPlane, path: &str, body: &Value) -> Result<Value> {
    let request =
        http::Request::post(path).header("content-type", "application/json").body(body.to_string().into_bytes())?;
    Ok(plane.client().request(request).await?)
}
