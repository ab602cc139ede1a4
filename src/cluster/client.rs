//! What Berth asks of the API server.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use berth_actors::model::ObjectRef;
use futures::{AsyncBufRead, TryFutureExt, TryStreamExt};
use http::Uri;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{GetParams, ListParams, Portforwarder};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::calling::{call, within_deadline};
use super::resource::escape;
use super::{ApiError, NAMESPACES, Resource, Write};
use crate::support::host;

/// A start that gave up would only ask again, and might leave the Lease held meanwhile.
const PATIENCE_OF_A_START: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub struct Kube {
    client: Client,
    pub server: String,
    least_patience: Duration,
}

/// Uses the given file, else `$KUBECONFIG`, `~/.kube/config` or the pod's service account.
pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> anyhow::Result<Kube> {
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    let mut config = match (kubeconfig, context) {
        (Some(path), _) => {
            let unusable = || format!("cannot use the kubeconfig {}; check --kubeconfig", path.display());
            let file = Kubeconfig::read_from(path).map_err(root_cause).with_context(unusable)?;
            Config::from_custom_kubeconfig(file, &options).await.map_err(root_cause).with_context(unusable)?
        }
        (None, Some(context)) => Config::from_kubeconfig(&options)
            .await
            .map_err(root_cause)
            .with_context(|| format!("cannot use the context {context:?}; see `kubectl config get-contexts`"))?,
        (None, None) => Config::infer()
            .await
            .ok()
            .context("found no cluster; give --kubeconfig FILE, set KUBECONFIG, or run in a pod")?,
    };
    // Berth repeats requests itself.
    config.default_retry = false;
    config.proxy_url = proxy_for(&config.cluster_url, config.proxy_url.take())?;
    let server = config.cluster_url.to_string();
    let client = host().api_client(config).context("cannot use the kubeconfig")?;
    Ok(Kube { client, server, least_patience: Duration::ZERO })
}

/// Reads `HTTPS_PROXY` as kubectl does: loopback is exempt, and a proxy without a scheme speaks HTTP.
fn proxy_for(server: &Uri, proxy: Option<Uri>) -> anyhow::Result<Option<Uri>> {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    if is_loopback {
        return Ok(None);
    }
    let Some(proxy) = proxy else { return Ok(None) };
    match proxy.scheme_str() {
        None => Ok(Some(format!("http://{proxy}").parse()?)),
        Some("http" | "https" | "socks5" | "socks5h") => Ok(Some(proxy)),
        // kube's own message would show the proxy's password.
        Some(other) => bail!("a proxy must be http, https or socks5, not {other}; check HTTPS_PROXY and proxy-url"),
    }
}

fn root_cause(error: impl Into<anyhow::Error>) -> anyhow::Error {
    anyhow::anyhow!("{}", error.into().root_cause().to_string().lines().next().unwrap_or_default())
}

impl Kube {
    /// The same, for the requests that a start cannot do without.
    pub fn insistent(&self) -> Self {
        Self { least_patience: PATIENCE_OF_A_START, ..self.clone() }
    }

    /// That of the kubeconfig, or of this pod.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub async fn write<T: DeserializeOwned>(&self, write: &Write) -> Result<T, ApiError> {
        self.send(write.request()?).await
    }

    async fn send<T: DeserializeOwned>(&self, request: http::Request<Vec<u8>>) -> Result<T, ApiError> {
        let mut reply = Vec::new();
        self.read_into(request, &mut reply).await?;
        serde_json::from_slice(&reply).map_err(ApiError::other)
    }

    pub(super) async fn read_into(
        &self,
        request: http::Request<Vec<u8>>,
        buffer: &mut Vec<u8>,
    ) -> Result<(), ApiError> {
        buffer.clear();
        let reply = self.stream(request).await?;
        within_deadline(futures::io::copy_buf(reply, buffer).map_err(ApiError::other)).await.map(drop)
    }

    /// An answer that may go on for as long as it likes.
    pub(super) async fn stream(&self, request: http::Request<Vec<u8>>) -> Result<impl AsyncBufRead + use<>, ApiError> {
        let body = call(&self.client, request, self.least_patience).await?;
        Ok(TryStreamExt::map_err(body.into_data_stream(), std::io::Error::other).into_async_read())
    }

    async fn find<T: DeserializeOwned>(&self, request: http::Request<Vec<u8>>) -> Result<Option<T>, ApiError> {
        match self.send(request).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        resource: &Resource,
        object: &ObjectRef,
    ) -> Result<Option<T>, ApiError> {
        match resource.requests(object.namespace()).get(&escape(object.name()), &GetParams::default()) {
            Ok(request) => self.find(request).await,
            // kube refuses a name that no object can have.
            Err(_) => Ok(None),
        }
    }

    /// The objects of this name, in every namespace.
    pub(super) async fn namesakes(&self, resource: &Resource, name: &str) -> Result<Vec<Value>, ApiError> {
        let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
        let mut list: Value = self.send(resource.requests("").list(&by_name).map_err(ApiError::other)?).await?;
        Ok(serde_json::from_value(list["items"].take()).unwrap_or_default())
    }

    /// What `kubectl port-forward` does for one connection.
    pub(super) async fn forward(&self, pod: &ObjectRef, port: u16) -> Result<Portforwarder, ApiError> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), pod.namespace());
        within_deadline(pods.portforward(pod.name(), &[port]).map_err(ApiError::from)).await
    }

    /// Whether the API server serves this kind.
    pub async fn serves(&self, resource: &Resource) -> Result<bool, ApiError> {
        let request = http::Request::get(resource.group_path()).body(Vec::new()).map_err(ApiError::other)?;
        let group: Value = self.find(request).await?.unwrap_or_default();
        Ok(group["resources"].as_array().into_iter().flatten().any(|served| served["name"] == resource.plural))
    }

    /// The OpenAPI schema of a custom kind, if the API server publishes one. Any account may read it.
    pub async fn schema(&self, resource: &Resource) -> Result<Option<Value>, ApiError> {
        let path = format!("/openapi/v3{}", resource.group_path());
        let request = http::Request::get(path).body(Vec::new()).map_err(ApiError::other)?;
        let group: Value = self.find(request).await?.unwrap_or_default();
        let mut schemas = group["components"]["schemas"].as_object().into_iter().flat_map(|schemas| schemas.values());
        Ok(schemas.find(|schema| schema["x-kubernetes-group-version-kind"][0]["kind"] == resource.kind).cloned())
    }

    /// The 30 of Kubernetes 1.30. Clouds write it as `30+`.
    pub async fn minor_version(&self) -> Result<u32, ApiError> {
        let version: Value =
            self.send(http::Request::get("/version").body(Vec::new()).map_err(ApiError::other)?).await?;
        version["minor"].as_str().unwrap_or_default().trim_end_matches('+').parse().map_err(ApiError::other)
    }

    /// The cluster's id, which is the UID of `kube-system`.
    pub async fn cluster_id(&self) -> anyhow::Result<String> {
        let system = NAMESPACES.object("", "kube-system");
        let found = self.get::<Value>(&NAMESPACES, &system).await.with_context(|| self.unreachable())?;
        let uid = found.as_ref().and_then(|found| found["metadata"]["uid"].as_str());
        Ok(uid.context("the cluster has no kube-system")?.to_owned())
    }

    /// What to tell the user when a first request fails.
    pub fn unreachable(&self) -> String {
        format!("cannot use the API server at {}; check the kubeconfig", self.server)
    }
}
