//! One webhook server, over HTTP.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::balancer::{FailureKind, Outcome};
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use url::Url;

use super::Reply;
use crate::support::host::SendError;
use crate::support::{Pace, Turns, host};

const MAX_REPLY_BYTES: usize = 1 << 20;
/// For the hooks whose replies hold every backend, or whole Pods.
const MAX_LIST_BYTES: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub enum HookError {
    #[error("the driver has no hook {0} (HTTP 404)")]
    Missing(&'static str),
    #[error("{hook} at {origin}: {why}")]
    NoAnswer { hook: &'static str, origin: String, why: String },
    /// Berth could not make the call.
    #[error("{0}")]
    Other(String),
}

impl From<String> for HookError {
    fn from(message: String) -> Self {
        Self::Other(message)
    }
}

impl From<HookError> for Outcome {
    fn from(error: HookError) -> Self {
        match error {
            HookError::NoAnswer { .. } => Self::failed_as(FailureKind::NoAnswer, error),
            HookError::Missing(_) | HookError::Other(_) => Self::failed(error),
        }
    }
}

/// It has no `Debug`, so that it cannot end up in a log line.
#[derive(Clone, Default)]
pub struct Credentials {
    pub token: Option<String>,
    pub ca: Option<String>,
}

impl Credentials {
    pub fn of(name: &str, secret: &BTreeMap<String, String>) -> Result<Self, String> {
        let token = secret.get("token").map(|token| token.trim().to_owned());
        let credentials = Self { token, ca: secret.get("ca.crt").cloned() };
        let is_empty = credentials.token.is_none() && credentials.ca.is_none();
        if is_empty { Err(format!("the Secret {name} has neither a token nor a ca.crt")) } else { Ok(credentials) }
    }
}

pub struct Client {
    url: Url,
    resolver: Option<Arc<dyn reqwest::dns::Resolve>>,
    /// With the CA that it was built for.
    http: Mutex<Option<(Option<String>, reqwest::Client)>>,
    turns: Option<Turns>,
}

impl Client {
    pub fn new(url: &str) -> Result<Self, String> {
        let parsed = Url::parse(url).map_err(|error| format!("the driver's URL is invalid: {error}"))?;
        if !matches!(parsed.scheme(), "http" | "https") {
            return Err("the driver's URL must start with http:// or https://".into());
        }
        if !parsed.username().is_empty() || parsed.password().is_some() {
            return Err("the driver's URL must not hold credentials, since it is logged; name a Secret".into());
        }
        Ok(Self { url: parsed, resolver: None, http: Mutex::new(None), turns: None })
    }

    pub fn paced(self, calls_per_second: Option<u32>) -> Self {
        let gap = calls_per_second.map(|calls| Duration::from_secs(1) / calls.max(1));
        Self { turns: gap.map(|gap| Turns::new(Pace::new(gap, 1))), ..self }
    }

    pub fn resolving_with(self, resolver: Option<Arc<dyn reqwest::dns::Resolve>>) -> Self {
        Self { resolver, ..self }
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    fn http(&self, ca: &Option<String>) -> Result<reqwest::Client, String> {
        let mut cached = self.http.lock();
        if let Some((_, http)) = cached.as_ref().filter(|(known, _)| known == ca) {
            return Ok(http.clone());
        }
        // A redirect or a proxy would send Pods and the token somewhere that nobody chose.
        let mut builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
        if let Some(ca) = ca {
            let roots = reqwest::Certificate::from_pem_bundle(ca.as_bytes()).ok().filter(|roots| !roots.is_empty());
            builder = builder.tls_certs_only(roots.ok_or("the Secret's ca.crt holds no PEM certificate")?);
        } else if self.url.scheme() == "http" {
            // Loading the system's roots is slow, and fails in an image that has none.
            builder = builder.tls_certs_only([]);
        }
        if let Some(resolver) = &self.resolver {
            builder = builder.dns_resolver(resolver.clone());
        }
        let http = builder.build().map_err(|error| SendError::from(error).cause)?;
        *cached = Some((ca.clone(), http.clone()));
        Ok(http)
    }

    /// Only HTTP 200 with a JSON object counts as an answer.
    pub async fn call(
        &self,
        hook: &'static str,
        request: &impl Serialize,
        credentials: &Credentials,
        timeout: Duration,
    ) -> Result<Reply, HookError> {
        self.take_turn(hook == "deregisterBackend", std::future::ready(())).await;
        self.send(hook, request, credentials, timeout).await
    }

    /// Waits for the driver's rate, and then for `may_leave`. Removing a backend is urgent, since
    /// its IP may soon be a stranger's.
    pub(crate) async fn take_turn(&self, is_urgent: bool, may_leave: impl Future<Output = ()>) {
        match &self.turns {
            Some(turns) => turns.take(is_urgent, may_leave).await,
            None => may_leave.await,
        }
    }

    /// [`Self::call`], for a caller that has taken its turn.
    pub(crate) async fn send(
        &self,
        hook: &'static str,
        request: &impl Serialize,
        credentials: &Credentials,
        timeout: Duration,
    ) -> Result<Reply, HookError> {
        self.exchange(Method::POST, hook, |post| post.json(request), credentials, timeout).await
    }

    /// Reads a route that few drivers have. Unlike a hook it is a GET, which no driver takes for an order.
    pub(crate) async fn get(
        &self,
        route: &'static str,
        credentials: &Credentials,
        timeout: Duration,
    ) -> Result<Reply, HookError> {
        self.exchange(Method::GET, route, |get| get, credentials, timeout).await
    }

    async fn exchange(
        &self,
        method: Method,
        hook: &'static str,
        add_body: impl FnOnce(RequestBuilder) -> RequestBuilder,
        credentials: &Credentials,
        timeout: Duration,
    ) -> Result<Reply, HookError> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{hook}", self.url.path().trim_end_matches('/')));
        let mut request = add_body(self.http(&credentials.ca).map_err(HookError::Other)?.request(method.clone(), url));
        if let Some(token) = &credentials.token {
            request = request.bearer_auth(token);
        }
        let failed = |why: String| HookError::NoAnswer { hook, origin: self.url.origin().ascii_serialization(), why };
        let limit =
            if matches!(hook, "listLoadBalancer" | "judgePodDeregister") { MAX_LIST_BYTES } else { MAX_REPLY_BYTES };
        let exchange = async {
            let mut response = host().send(request).await.map_err(|error| failed(error.cause))?;
            match response.status().as_u16() {
                200 => {}
                404 => return Err(HookError::Missing(hook)),
                400 | 405 | 501 if method == Method::GET => return Err(HookError::Missing(hook)),
                _ => return Err(failed(format!("HTTP {}", response.status()))),
            }
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(|error| failed(SendError::from(error).cause))? {
                if body.len() + chunk.len() > limit {
                    return Err(failed(format!("the reply is larger than {} MiB", limit >> 20)));
                }
                body.extend_from_slice(&chunk);
            }
            let reply = Reply::parse(&body, credentials.token.as_deref());
            // Some servers greet every GET, whatever its path.
            reply.map_err(|why| if method == Method::GET { HookError::Missing(hook) } else { failed(why) })
        };
        tokio::time::timeout(timeout, exchange)
            .await
            .unwrap_or_else(|_| Err(failed(format!("no answer in {timeout:?}"))))
    }
}
