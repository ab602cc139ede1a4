//! HTTP to the history listener in the leader's pod, through the API server.
//!
//! It is a port-forward, so RBAC decides who may use it, and the listener can stay on loopback.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_actors::model::ObjectRef;
use http::{Request, Response};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::Value;

use super::{Installation, Kube, PODS, SECRETS};

/// The name of the chart's container port, and of its volume with the tokens.
const HISTORY: &str = "history";
const USUAL_PORT: u16 = 9402;
/// The kubelet's reason for a failure comes apart from the end of the connection.
const REASON_PATIENCE: Duration = Duration::from_secs(1);

pub struct Tunnel {
    kube: Kube,
    namespace: String,
    connections: Mutex<Vec<SendRequest<Body>>>,
}

struct Leader {
    pod: ObjectRef,
    port: u16,
    token_secret: Option<String>,
}

impl Tunnel {
    pub fn new(kube: Kube, namespace: String) -> Self {
        Self { kube, namespace, connections: Mutex::default() }
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The text of the leader's token file, if it has one and this account may read that Secret.
    pub async fn token_file(&self) -> Result<Option<String>> {
        let Some(name) = self.leader().await?.token_secret else { return Ok(None) };
        let secret = self.kube.get::<Value>(&SECRETS, &SECRETS.object(&self.namespace, &name)).await;
        let secret = secret.ok().flatten().unwrap_or_default();
        let bytes = secret["data"]["tokens"].as_str().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
        Ok(bytes.and_then(|bytes| String::from_utf8(bytes).ok()))
    }

    /// The request may be sent twice.
    pub async fn send(&self, request: Request<()>) -> Result<Response<Body>> {
        if let Some(idle) = self.take_idle_connection()
            && let Ok(response) = self.send_on(idle, request.clone()).await
        {
            return Ok(response);
        }
        // Each new connection looks at the Lease again, and so follows a failover.
        let Leader { pod, port, .. } = self.leader().await?;
        let unreachable = || format!("cannot reach {pod}");
        let mut forwarder = self.kube.forward(&pod, port).await.with_context(unreachable)?;
        let stream = forwarder.take_stream(port).with_context(unreachable)?;
        let reason = forwarder.take_error(port).with_context(unreachable)?;
        let (connection, carrying) = handshake(TokioIo::new(stream)).await.with_context(unreachable)?;
        tokio::spawn(carrying);
        let mut reason = Box::pin(reason);
        let failure = tokio::select! {
            biased;
            sent = self.send_on(connection, request) => match sent {
                Ok(response) => return Ok(response),
                Err(error) => {
                    let reason = tokio::time::timeout(REASON_PATIENCE, reason).await.ok().flatten();
                    reason.unwrap_or_else(|| format!("nothing answers on its port {port} ({error}); does Berth run there?"))
                }
            },
            Some(reason) = &mut reason => reason,
        };
        Err(anyhow!(failure).context(unreachable()))
    }

    fn take_idle_connection(&self) -> Option<SendRequest<Body>> {
        let mut connections = self.connections.lock();
        connections.retain(|connection| !connection.is_closed());
        let idle = connections.iter().position(SendRequest::is_ready)?;
        Some(connections.swap_remove(idle))
    }

    async fn send_on(&self, mut connection: SendRequest<Body>, request: Request<()>) -> hyper::Result<Response<Body>> {
        let response = connection.send_request(request.map(|()| Body::empty())).await?;
        self.connections.lock().push(connection);
        Ok(response.map(Body::new))
    }

    /// While nobody leads, it is the pod that led last, which answers as soon as it has started.
    async fn leader(&self) -> Result<Leader> {
        let namespace = &self.namespace;
        let found = Installation::find(&self.kube, Some(namespace)).await?;
        let installation = found.with_context(|| format!("no Berth has run in {namespace}; check --namespace"))?;
        let name = installation.leader.as_deref().unwrap_or_default();
        let pod = PODS.object(namespace, name);
        let found = self.kube.get::<Value>(&PODS, &pod).await.context("cannot read the leader's pod")?;
        match found {
            Some(found) => Ok(Leader::of(pod, &found["spec"])),
            None if installation.is_running() => bail!("Berth's leader {name:?} is no pod in {namespace}"),
            None => bail!("no Berth is running in {namespace}"),
        }
    }
}

impl Leader {
    fn of(pod: ObjectRef, spec: &Value) -> Self {
        let is_history = |part: &&Value| part["name"] == HISTORY;
        let port = items(&spec["containers"]).flat_map(|container| items(&container["ports"])).find(is_history);
        let port = port.and_then(|port| u16::try_from(port["containerPort"].as_u64()?).ok());
        let volume = items(&spec["volumes"]).find(is_history);
        let token_secret = volume.and_then(|volume| volume["secret"]["secretName"].as_str()).map(str::to_owned);
        Self { pod, port: port.unwrap_or(USUAL_PORT), token_secret }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
