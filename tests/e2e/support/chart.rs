//! The Helm chart, rendered. Tests run Berth under its account and with its arguments.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use berth_sandbox::{ControlPlane, NAMESPACE, Tools};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::objects::items;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const ACCOUNT: &str = "berth";
/// Those whose CRDs the chart installs.
pub const APIS: [&str; 4] = ["pools", "lbcf", "lbcf-old", "clb-ingress"];

/// Runs `helm VERB berth CHART`, or `helm uninstall berth`, in Berth's namespace.
pub async fn helm(tools: &Tools, verb: &str, args: &[&str]) -> Result<String> {
    printed_by(verb, tokio::process::Command::from(helm_command(tools, verb, args)).output().await?)
}

fn helm_command(tools: &Tools, verb: &str, args: &[&str]) -> Command {
    let mut helm = Command::new(tools.path("helm"));
    helm.args([verb, "berth"]).args((verb != "uninstall").then(|| format!("{ROOT}/deploy/chart")));
    helm.args(["--namespace", NAMESPACE]).args(args);
    helm
}

fn printed_by(verb: &str, output: Output) -> Result<String> {
    let warnings = String::from_utf8(output.stderr)?;
    ensure!(output.status.success() && !warnings.contains("PodSecurity"), "helm {verb}: {warnings}");
    Ok(String::from_utf8(output.stdout)?)
}

/// The chart's objects with some APIs switched on.
#[derive(Clone)]
pub struct Rendered(Vec<Value>);

impl Rendered {
    /// Helm runs once for each set. It blocks.
    pub fn with(tools: &Tools, apis: &[&str]) -> Result<Self> {
        static BY_SWITCHES: Mutex<BTreeMap<String, Rendered>> = Mutex::new(BTreeMap::new());
        let switches = APIS.iter().chain(&["gateway"]).map(|api| format!("apis.{api}={}", apis.contains(api)));
        let switches = switches.collect::<Vec<_>>().join(",");
        let mut by_switches = BY_SWITCHES.lock();
        if let Some(rendered) = by_switches.get(&switches) {
            return Ok(rendered.clone());
        }
        let values = ["--set", &switches, "--set", "installCRDs=false,tenantRoles=false"];
        let yaml = printed_by("template", helm_command(tools, "template", &values).output()?)?;
        let rendered = Self(serde_saphyr::from_multiple(&yaml)?);
        by_switches.insert(switches, rendered.clone());
        Ok(rendered)
    }

    /// Makes the chart's account, with its roles.
    pub async fn create_account(&self, client: &kube::Client) -> Result<()> {
        for object in self.0.iter().filter(|object| object["spec"].is_null()) {
            let kind = format!("{}s", object["kind"].as_str().context("no kind")?.to_lowercase());
            let group = if kind == "serviceaccounts" { "/api/v1" } else { "/apis/rbac.authorization.k8s.io/v1" };
            let scope = if kind.starts_with("cluster") { String::new() } else { format!("/namespaces/{NAMESPACE}") };
            post(client, &format!("{group}{scope}/{kind}"), object).await?;
        }
        Ok(())
    }

    fn find(&self, kind: &str) -> Result<&Value> {
        self.0.iter().find(|object| object["kind"] == kind).with_context(|| format!("the chart has no {kind}"))
    }

    fn container(&self) -> Result<&Value> {
        Ok(&self.find("StatefulSet")?["spec"]["template"]["spec"]["containers"][0])
    }

    /// The policies that guard Services, and their bindings.
    pub fn guards(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(|object| object["kind"].as_str().is_some_and(|it| it.starts_with("ValidatingAdmission")))
    }

    /// Whether its Berth serves admission.
    pub fn has_webhooks(&self) -> Result<bool> {
        Ok(items(&self.container()?["args"]).filter_map(Value::as_str).any(|arg| arg.starts_with("--admission-listen")))
    }

    /// The arguments of `berth run`, less those that name the pod, its addresses or its peers.
    pub fn args(&self) -> Result<Vec<String>> {
        let container = self.container()?;
        let mut args: Vec<String> = serde_json::from_value(container["args"].clone())?;
        let of_the_pod = ["run", "--listen", "--admission", "--peer", "--pod-name"];
        args.retain(|arg| !of_the_pod.iter().any(|start| arg.starts_with(start)));
        let served = items(&container["env"]).find(|variable| variable["name"] == "BERTH_APIS");
        args.push(format!("--apis={}", served.and_then(|variable| variable["value"].as_str()).context("no APIs")?));
        Ok(args)
    }
}

/// Gives the chart's account its roles. Returns a kubeconfig for it.
pub async fn account(rendered: &Rendered, plane: &ControlPlane) -> Result<PathBuf> {
    rendered.create_account(&plane.client()).await?;
    let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
    let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{ACCOUNT}/token");
    let token = post(&plane.client(), &path, &request).await?;
    plane.kubeconfig_for(token["status"]["token"].as_str().context("no token")?, NAMESPACE)
}

async fn post(client: &kube::Client, path: &str, body: &Value) -> Result<Value> {
    let request =
        http::Request::post(path).header("content-type", "application/json").body(body.to_string().into_bytes())?;
    Ok(client.request(request).await?)
}
