//! A webhook driver that answers at once, and notes when each backend arrives or leaves.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use axum::extract::{Path, State};
use axum::{Json, Router};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::rig::Sightings;

#[derive(Default)]
pub struct Calls {
    /// By backend address.
    pub ensured: Sightings,
    pub deregistered: Sightings,
    /// By `retryID`.
    pub mutations: Sightings,
    pub registrations: Sightings,
    pub removals: Sightings,
    pub described: Sightings,
}

pub struct Driver {
    /// Under `/quick` it answers; under `/hung` it never answers about a backend. Under `/plain` it
    /// answers too, and its addresses are `IP:PORT`.
    pub url: String,
    pub calls: Arc<Calls>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    #[serde(rename = "recordID")]
    record_id: String,
    #[serde(rename = "retryID")]
    retry_id: String,
    backend_addr: String,
    pod_backend: Option<PodBackend>,
}

#[derive(Deserialize)]
struct PodBackend {
    pod: Pod,
}

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
}

impl Driver {
    pub async fn start() -> Result<Self> {
        let (listener, calls) = (tokio::net::TcpListener::bind("127.0.0.1:0").await?, Arc::<Calls>::default());
        let url = format!("http://{}", listener.local_addr()?);
        let routes = Router::new().route("/{manner}/{hook}", axum::routing::post(answer)).with_state(calls.clone());
        Ok(Self {
            url,
            calls,
            _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future())),
        })
    }
}

/// A backend's address is its pod's name.
async fn answer(
    State(calls): State<Arc<Calls>>,
    Path((manner, hook)): Path<(String, String)>,
    Json(request): Json<Request>,
) -> Result<Json<Value>, StatusCode> {
    let now = Instant::now();
    match hook.as_str() {
        "describeDriver" if manner == "plain" => {
            calls.described.note(manner, now);
            return Ok(Json(json!({"status": "Succ", "plainAddresses": true})));
        }
        "listLoadBalancer" | "describeDriver" => return Err(StatusCode::NOT_FOUND),
        "generateBackendAddr" if manner == "plain" => return Err(StatusCode::GONE),
        "generateBackendAddr" if manner == "hung" => std::future::pending().await,
        "generateBackendAddr" => {
            return Ok(Json(
                json!({"status": "Succ", "backendAddr": request.pod_backend.map(|found| found.pod.metadata.name)}),
            ));
        }
        "ensureBackend" => {
            calls.ensured.note(request.backend_addr, now);
            calls.registrations.note(request.retry_id.clone(), now);
        }
        "deregisterBackend" => {
            calls.deregistered.note(request.backend_addr, now);
            calls.removals.note(request.retry_id.clone(), now);
        }
        _ => {}
    }
    calls.mutations.note(request.retry_id, now);
    let created = (hook == "createLoadBalancer").then(|| json!({"id": request.record_id, "address": "127.0.0.1"}));
    Ok(Json(json!({"status": "Succ", "lbInfo": created})))
}
