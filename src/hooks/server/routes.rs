//! The HTTP side of a served driver.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Bytes;
use axum::extract::{self, DefaultBodyLimit, FromRequest, Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::FutureExt;
use http::{HeaderMap, StatusCode, header};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{Driver, Outcome, Request, Unfinished, decode_secret};
use crate::support::{TokenFile, socket_address};

/// Room for the largest Pod that an API server stores.
const MAX_BODY_BYTES: usize = 4 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(30);
/// How long calls in flight may take to finish at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The flags that every served driver has.
#[derive(Clone, Debug, clap::Args)]
pub struct ServerArgs {
    /// Where to serve the hooks, /healthz and /metrics
    #[arg(long, env = "BERTH_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9400")]
    #[arg(value_parser = socket_address)]
    pub listen: SocketAddr,

    /// Bearer tokens, one `TOKEN` or `NAME TOKEN` a line; edits take effect at once
    #[arg(long, env = "BERTH_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,

    /// Serve without tokens on an address other than loopback
    #[arg(long, env = "BERTH_ALLOW_UNAUTHENTICATED")]
    pub allow_unauthenticated: bool,
}

impl ServerArgs {
    /// Refuses to let the network call the hooks without a token, unless that was asked for.
    pub fn check(&self) -> Result<()> {
        let address = self.listen;
        ensure!(
            address.ip().is_loopback() || self.token_file.is_some() || self.allow_unauthenticated,
            "{address} is not loopback: give --token-file, or --allow-unauthenticated"
        );
        Ok(())
    }
}

/// A bound socket that is waiting for its driver.
pub struct Server {
    listener: TcpListener,
    tokens: Option<TokenFile>,
}

struct Served<D> {
    driver: D,
    tokens: Option<TokenFile>,
}

impl Server {
    pub async fn bind(args: &ServerArgs) -> Result<Self> {
        args.check()?;
        let address = args.listen;
        let tokens = match &args.token_file {
            Some(path) => Some(TokenFile::open(path.clone()).await?),
            None => None,
        };
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { listener, tokens })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// Serves `driver` until `shutdown` completes.
    pub async fn serve<D: Driver>(self, driver: D, shutdown: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        info!(address = %self.address()?, "serving hooks");
        let routes = Router::new()
            .route("/healthz", get(health::<D>).post(health_hook::<D>))
            .route("/metrics", get(metrics::<D>))
            .route("/reservedPorts", get(reserved_ports::<D>))
            .route("/{hook}", post(hook::<D>))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .with_state(Arc::new(Served { driver, tokens: self.tokens }));
        let shutdown = shutdown.shared();
        tokio::select! {
            served = axum::serve(self.listener, routes).with_graceful_shutdown(shutdown.clone()) => {
                served.context("cannot serve hooks")
            }
            () = shutdown.then(|()| sleep(SHUTDOWN_GRACE)) => Ok(()),
        }
    }
}

impl<D> Served<D> {
    async fn caller(&self, headers: &HeaderMap) -> Option<String> {
        let Some(tokens) = &self.tokens else {
            // Any web page can make a browser post to loopback, but not without this header.
            let is_from_browser = headers.contains_key(header::ORIGIN);
            return if is_from_browser { None } else { Some(String::new()) };
        };
        let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("bearer") {
            return None;
        }
        tokens.caller(token.trim()).await.unwrap_or_else(|error| {
            warn!("refusing every token: {error:#}");
            None
        })
    }
}

async fn health<D: Driver>(State(served): State<Arc<Served<D>>>) -> impl IntoResponse {
    if served.driver.is_healthy() { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "unhealthy\n") }
}

async fn health_hook<D: Driver>(State(served): State<Arc<Served<D>>>) -> Json<Value> {
    Json(json!({"healthy": served.driver.is_healthy()}))
}

async fn metrics<D: Driver>(State(served): State<Arc<Served<D>>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, OPENMETRICS)], served.driver.metrics())
}

async fn reserved_ports<D: Driver>(State(served): State<Arc<Served<D>>>, headers: HeaderMap) -> Response {
    if served.caller(&headers).await.is_none() {
        return unauthorized();
    }
    match served.driver.reserved_ports() {
        Some(reserved) => Json(reserved).into_response(),
        None => (StatusCode::NOT_FOUND, "this driver reserves no ports\n").into_response(),
    }
}

fn unauthorized() -> Response {
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    (StatusCode::UNAUTHORIZED, challenge, "a valid token is required\n").into_response()
}

async fn hook<D: Driver>(
    State(served): State<Arc<Served<D>>>,
    Path(hook): Path<String>,
    http: extract::Request,
) -> Response {
    let Some(caller) = served.caller(http.headers()).await else { return unauthorized() };
    let request = match read_request(http).await {
        Ok(request) => Request { caller, ..request },
        Err(refusal) => return refusal.into_response(),
    };
    match dispatch(&served.driver, &hook, &request).await {
        Some(reply) => Json(reply).into_response(),
        None => (StatusCode::NOT_FOUND, "no such hook\n").into_response(),
    }
}

async fn read_request(http: extract::Request) -> Result<Request, (StatusCode, String)> {
    let body = timeout(BODY_DEADLINE, Bytes::from_request(http, &()))
        .await
        .map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body did not arrive\n".to_owned()))?
        .map_err(|rejection| (rejection.status(), rejection.body_text()))?;
    if body.is_empty() {
        return Ok(Request::default());
    }
    decode_secret(&body).map_err(|error| (StatusCode::BAD_REQUEST, format!("bad JSON: {error}\n")))
}

async fn dispatch(driver: &impl Driver, hook: &str, request: &Request) -> Option<Value> {
    let bare = |()| json!({});
    let outcome = match hook {
        "validateLoadBalancer" => {
            return Some(verdict(driver.validate_load_balancer(request).await));
        }
        "validateBackend" => return Some(verdict(driver.validate_backend(request).await)),
        "createLoadBalancer" => driver.create_load_balancer(request).await.map(|info| json!({"lbInfo": info})),
        "ensureLoadBalancer" => driver.ensure_load_balancer(request).await.map(bare),
        "deleteLoadBalancer" => driver.delete_load_balancer(request).await.map(bare),
        "generateBackendAddr" => driver.generate_backend_addr(request).await.map(|addr| json!({"backendAddr": addr})),
        "ensureBackend" => driver.ensure_backend(request).await.map(bare),
        "deregisterBackend" => driver.deregister_backend(request).await.map(bare),
        "listLoadBalancer" => driver.list_load_balancer(request).await.map(|held| json!(held)),
        "describeDriver" => Ok(json!({
            "settings": driver.settings(),
            "durable": driver.is_durable(),
            "plainAddresses": driver.has_plain_addresses(),
        })),
        _ => return None,
    };
    Some(status_reply(hook, outcome))
}

fn status_reply(hook: &str, outcome: Outcome<Value>) -> Value {
    match outcome {
        Ok(mut reply) => {
            reply["status"] = json!("Succ");
            reply
        }
        Err(Unfinished::Failed(message)) => {
            warn!(hook, cause = ?message, "a call failed");
            json!({"status": "Fail", "msg": message})
        }
        Err(Unfinished::Running { message, retry_after }) => {
            let seconds = retry_after.as_secs();
            json!({"status": "Running", "msg": message, "minRetryDelayInSeconds": seconds})
        }
    }
}

fn verdict(outcome: Outcome<()>) -> Value {
    match outcome {
        Ok(()) => json!({"succ": true}),
        Err(Unfinished::Failed(message) | Unfinished::Running { message, .. }) => {
            json!({"succ": false, "msg": message})
        }
    }
}
