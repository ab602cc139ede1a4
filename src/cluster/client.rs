//! Requests to the API server, each with a deadline.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use berth_actors::model::ObjectRef;
use http::{Method, header};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Resource;

pub(super) const FIELD_MANAGER: &str = "berth";
const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status; 0 if there was no answer.
    pub code: u16,
    pub message: String,
}

impl ApiError {
    pub fn other(message: impl ToString) -> Self {
        Self { code: 0, message: message.to_string() }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    /// The object changed or appeared since it was read.
    pub fn is_conflict(&self) -> bool {
        self.code == 409
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { code: status.code, message: status.message },
            other => Self::other(anyhow::Error::from(other).root_cause()),
        }
    }
}

#[derive(Clone)]
pub struct Kube {
    pub client: Client,
    pub server: String,
}

/// Uses the given file, else `$KUBECONFIG`, `~/.kube/config` or the pod's service account.
pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Kube> {
    let mut config = match kubeconfig {
        Some(path) => {
            let unusable = || format!("cannot use the kubeconfig {}; check --kubeconfig", path.display());
            let file = Kubeconfig::read_from(path).map_err(root_cause).with_context(unusable)?;
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await
                .map_err(root_cause)
                .with_context(unusable)?
        }
        None => Config::infer()
            .await
            .ok()
            .context("found no cluster; give --kubeconfig FILE, set KUBECONFIG, or run in a pod")?,
    };
    // Callers retry, with fresh state.
    config.default_retry = false;
    let server = config.cluster_url.to_string();
    Ok(Kube { client: Client::try_from(config).context("cannot use the kubeconfig")?, server })
}

fn root_cause(error: impl Into<anyhow::Error>) -> anyhow::Error {
    anyhow::anyhow!("{}", error.into().root_cause().to_string().lines().next().unwrap_or_default())
}

fn silence(_: tokio::time::error::Elapsed) -> ApiError {
    ApiError::other(format!("no answer from the API server in {DEADLINE:?}"))
}

impl Kube {
    pub async fn request<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, ApiError> {
        serde_json::from_str(&self.request_text(method, path, body).await?).map_err(ApiError::other)
    }

    pub async fn request_text(&self, method: Method, path: &str, body: Option<&Value>) -> Result<String, ApiError> {
        let content_type = match method {
            // Conditions are merged by type, which only the built-in kinds support.
            Method::PATCH if path.contains("/pods/") && path.ends_with("/status") => {
                "application/strategic-merge-patch+json"
            }
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let is_write = !matches!(method, Method::GET | Method::DELETE) && !path.contains('?');
        let uri = if is_write { format!("{path}?fieldManager={FIELD_MANAGER}") } else { path.to_owned() };
        let request = http::Request::builder().method(method).uri(uri).header(header::CONTENT_TYPE, content_type);
        let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
        let reply = tokio::time::timeout(DEADLINE, self.client.request_text(request.map_err(ApiError::other)?)).await;
        Ok(reply.map_err(silence)??)
    }

    /// For large replies, which `request_text` would hold three times over.
    pub async fn get_into(&self, path: &str, buffer: &mut Vec<u8>) -> Result<(), ApiError> {
        let request = http::Request::get(path).body(Vec::new()).map_err(ApiError::other)?;
        buffer.clear();
        let read = async {
            let reply = self.client.request_stream(request).await?;
            futures::io::copy_buf(reply, buffer).await.map(drop).map_err(ApiError::other)
        };
        tokio::time::timeout(DEADLINE, read).await.map_err(silence)?
    }

    pub async fn get_path<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        match self.request(Method::GET, path, None).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        resource: &Resource,
        object: &ObjectRef,
    ) -> Result<Option<T>, ApiError> {
        self.get_path(&resource.path(object)).await
    }

    /// Whether the API server serves this kind.
    pub async fn serves(&self, resource: &Resource) -> Result<bool, ApiError> {
        let group: Value = self.get_path(&resource.group_path()).await?.unwrap_or_default();
        Ok(group["resources"].as_array().into_iter().flatten().any(|served| served["name"] == resource.plural))
    }
}
