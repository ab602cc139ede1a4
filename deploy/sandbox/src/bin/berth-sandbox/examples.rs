//! Applies the example manifests, and checks that what they claim really answers.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use berth_sandbox::{ControlPlane, wait_for};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::Value;

/// The examples expect the driver on this port of 127.0.0.1.
pub const DRIVER_PORT: u16 = 9400;

pub fn driver_url() -> String {
    format!("http://127.0.0.1:{DRIVER_PORT}")
}

/// The `*.yaml` files directly in one directory, in name order.
pub struct Examples(Vec<(PathBuf, String)>);

impl Examples {
    pub fn read(dir: &Path) -> Result<Self> {
        let mut files = Vec::new();
        for entry in fs::read_dir(dir).with_context(|| format!("cannot list the examples in {}", dir.display()))? {
            let path = entry?.path();
            if path.is_file() && path.extension().is_some_and(|extension| extension == "yaml") {
                let yaml = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
                files.push((path, yaml));
            }
        }
        ensure!(!files.is_empty(), "there is no *.yaml file in {}", dir.display());
        files.sort();
        Ok(Self(files))
    }

    pub fn objects(&self) -> Result<Vec<Value>> {
        let mut objects = Vec::new();
        for (path, yaml) in &self.0 {
            let parsed: Vec<Value> =
                serde_saphyr::from_multiple(yaml).with_context(|| format!("cannot parse {}", path.display()))?;
            objects.extend(parsed);
        }
        Ok(objects)
    }

    pub async fn apply(&self, plane: &ControlPlane, real_url: &str) -> Result<()> {
        for (path, yaml) in &self.0 {
            let yaml = yaml.replace(&driver_url(), real_url);
            plane.apply(&yaml).await.with_context(|| format!("cannot apply {}", path.display()))?;
        }
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimStatus {
    conditions: Vec<Condition>,
    endpoints: Vec<Endpoint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    message: String,
}

/// One published port of a claim.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    protocol: String,
    address: IpAddr,
    external_port: u16,
}

impl Endpoint {
    pub fn is_udp(&self) -> bool {
        self.protocol == "UDP"
    }

    pub fn socket_address(&self) -> SocketAddr {
        (self.address, self.external_port).into()
    }
}

/// Waits until there are claims, all Ready and answering `ask`, and returns each endpoint with its claim's name.
pub async fn wait_until_serving(
    client: Client,
    ask: impl AsyncFn(&Endpoint) -> Result<()>,
) -> Result<Vec<(String, Endpoint)>> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("berth.dev", "v1alpha1", "PortClaim"));
    let api = Api::<DynamicObject>::all_with(client.clone(), &kind);
    let sets = Api::<StatefulSet>::all(client.clone());
    let (pods, services) = (Api::<Pod>::all(client.clone()), Api::<Service>::all(client));
    wait_for("every PortClaim to be Ready and to answer", async || {
        // Berth makes the claims of annotated objects later, and those objects may be yet to come.
        let all = Default::default();
        let is_up = |set: &StatefulSet| {
            set.status.as_ref().map(|status| status.replicas) == set.spec.as_ref().and_then(|spec| spec.replicas)
        };
        ensure!(sets.list(&all).await?.iter().all(is_up), "a StatefulSet is still making its pods");
        let pods = pods.list(&all).await?.into_iter().map(|pod| (format!("pod-{}", pod.name_any()), pod.metadata));
        let services = services
            .list(&all)
            .await?
            .into_iter()
            .map(|found| (format!("service-{}", found.name_any()), found.metadata));
        let claims = api.list(&all).await?.items;
        for (name, meta) in pods.chain(services) {
            let asks = meta.annotations.is_some_and(|annotations| annotations.contains_key("berth.dev/pool"));
            ensure!(!asks || claims.iter().any(|claim| claim.name_any() == name), "{name} has yet to be made");
        }
        ensure!(!claims.is_empty(), "there is no PortClaim");
        let mut served = Vec::new();
        for claim in &claims {
            let name = format!("{}/{}", claim.namespace().unwrap_or_default(), claim.name_any());
            let endpoints = answering_endpoints(claim, &ask).await.with_context(|| name.clone())?;
            served.extend(endpoints.into_iter().map(|endpoint| (name.clone(), endpoint)));
        }
        Ok(served)
    })
    .await
}

async fn answering_endpoints(
    claim: &DynamicObject,
    ask: &impl AsyncFn(&Endpoint) -> Result<()>,
) -> Result<Vec<Endpoint>> {
    let status = ClaimStatus::deserialize(claim.data.get("status").context("it has no status")?)?;
    match status.conditions.iter().find(|condition| condition.r#type == "Ready") {
        Some(ready) if ready.status == "True" => {}
        Some(ready) => bail!("it is not Ready: {}", ready.message),
        None => bail!("it has no Ready condition"),
    }
    for endpoint in &status.endpoints {
        ask(endpoint).await?;
    }
    Ok(status.endpoints)
}
