//! A webhook driver that records every call. It keeps balancers in memory, or passes calls on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::manifests::With;

#[derive(Clone)]
pub enum Reaction {
    Reply(Value),
    Status(u16),
    Text(&'static str),
    Redirect(String),
    /// A reply without end.
    Flood,
    Hang,
    /// Does the work, and never answers.
    LoseReply,
    /// Does the work after this many milliseconds, as a slow cloud would.
    Slow(u64),
}

impl Reaction {
    pub fn fail(message: &str) -> Self {
        Self::Reply(json!({"status": "Fail", "succ": false, "msg": message}))
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub hook: String,
    pub request: Value,
    pub authorization: Option<String>,
}

type Rule = Box<dyn FnMut(&str, &Value) -> Option<Reaction> + Send>;

#[derive(Default)]
struct Inner {
    calls: Vec<Call>,
    rule: Option<Rule>,
    reserved_ports: Option<Result<&'static str, StatusCode>>,
    /// The `lbInfo` and backends of everything created, by `recordID`.
    made: BTreeMap<String, (Value, BTreeSet<String>)>,
    created: u32,
}

#[derive(Clone)]
struct Shared {
    inner: Arc<Mutex<Inner>>,
    upstream: Option<(reqwest::Client, String)>,
}

pub struct TestDriver {
    pub url: String,
    shared: Shared,
    _server: Server,
}

/// It stops on drop.
enum Server {
    Real { _task: AbortOnDropHandle<()> },
    Simulated { _server: berth_rig::HttpServer },
}

pub fn http_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

impl TestDriver {
    /// A plain LBCF driver: it has none of Berth's own hooks.
    pub async fn in_memory() -> Self {
        Self::start(None).await
    }

    pub async fn in_front_of(url: String) -> Self {
        Self::start(Some((http_client(), url))).await
    }

    async fn start(upstream: Option<(reqwest::Client, String)>) -> Self {
        let shared = Shared { inner: Arc::default(), upstream };
        let routes = Router::new()
            .route("/reservedPorts", axum::routing::get(reserved_ports))
            .route("/{hook}", axum::routing::post(handle))
            .with_state(shared.clone());
        if berth_rig::is_simulating() {
            let server = berth_rig::serve_http(routes).unwrap();
            return Self { url: server.url(), shared, _server: Server::Simulated { _server: server } };
        }
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let task = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url, shared, _server: Server::Real { _task: AbortOnDropHandle::new(task) } }
    }

    /// Replaces how calls are answered. `None` from the rule gives the usual answer.
    pub fn react(&self, rule: impl FnMut(&str, &Value) -> Option<Reaction> + Send + 'static) {
        self.shared.inner.lock().rule = Some(Box::new(rule));
    }

    pub fn react_to(&self, hook: &'static str, reaction: Reaction) {
        self.react(move |called, _| (called == hook).then(|| reaction.clone()));
    }

    /// Sets the answer to `GET /reservedPorts`, which it does not know until then.
    pub fn reserve(&self, ports: Result<&'static str, StatusCode>) {
        self.shared.inner.lock().reserved_ports = Some(ports);
    }

    pub fn heal(&self) {
        self.shared.inner.lock().rule = None;
    }

    pub fn calls(&self) -> Vec<Call> {
        self.shared.inner.lock().calls.clone()
    }

    pub fn requests(&self, hook: &str) -> Vec<Value> {
        self.calls().into_iter().filter(|call| call.hook == hook).map(|call| call.request).collect()
    }

    /// The calls that could change something, and forgets all calls.
    pub fn take_mutations(&self) -> Vec<Call> {
        let mut calls = std::mem::take(&mut self.shared.inner.lock().calls);
        calls
            .retain(|call| ["create", "ensure", "delete", "deregister"].iter().any(|verb| call.hook.starts_with(verb)));
        calls
    }

    /// The `lbInfo` and backends of everything in memory.
    pub fn made(&self) -> Vec<(Value, BTreeSet<String>)> {
        self.shared.inner.lock().made.values().cloned().collect()
    }

    /// The backends of each listener in memory, by port.
    pub fn listeners(&self) -> BTreeMap<u16, BTreeSet<String>> {
        let made = self.made().into_iter();
        made.filter_map(|(info, backends)| Some((info["listenerPort"].as_str()?.parse().ok()?, backends))).collect()
    }

    /// Calls the driver behind this one, as a person or another tool would. It is not recorded.
    pub async fn by_hand(&self, hook: &str, request: Value) -> Value {
        let reply = perform(&self.shared, hook, &request).await.unwrap();
        assert_eq!(reply["status"], "Succ", "{reply}");
        reply
    }
}

async fn reserved_ports(State(shared): State<Shared>) -> Result<Json<Value>, StatusCode> {
    let ports = shared.inner.lock().reserved_ports.unwrap_or(Err(StatusCode::METHOD_NOT_ALLOWED))?;
    Ok(Json(json!({"ports": ports})))
}

async fn handle(
    State(shared): State<Shared>,
    Path(hook): Path<String>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    let reaction = {
        let mut inner = shared.inner.lock();
        let authorization = headers.get("authorization").map(|value| value.to_str().unwrap().to_owned());
        inner.calls.push(Call { hook: hook.clone(), request: request.clone(), authorization });
        inner.rule.as_mut().and_then(|rule| rule(&hook, &request))
    };
    match reaction {
        Some(Reaction::Reply(reply)) => return Json(reply).into_response(),
        Some(Reaction::Status(code)) => return StatusCode::from_u16(code).unwrap().into_response(),
        Some(Reaction::Text(text)) => return text.into_response(),
        Some(Reaction::Redirect(url)) => return axum::response::Redirect::temporary(&url).into_response(),
        Some(Reaction::Flood) => {
            return Body::from_stream(futures::stream::repeat_with(|| Ok::<_, String>(vec![b' '; 1 << 16])))
                .into_response();
        }
        Some(Reaction::Hang) => std::future::pending().await,
        Some(Reaction::LoseReply) => {
            perform(&shared, &hook, &request).await;
            std::future::pending().await
        }
        Some(Reaction::Slow(millis)) => tokio::time::sleep(std::time::Duration::from_millis(millis)).await,
        None => {}
    }
    // A driver finishes what it has begun, even if its caller dies.
    let reply = tokio::spawn(async move { perform(&shared, &hook, &request).await }).await.ok().flatten();
    reply.map_or(StatusCode::NOT_FOUND.into_response(), |reply| Json(reply).into_response())
}

async fn perform(shared: &Shared, hook: &str, request: &Value) -> Option<Value> {
    if let Some((client, url)) = &shared.upstream {
        let reply = async { client.post(format!("{url}/{hook}")).json(request).send().await?.json().await };
        return Some(reply.await.unwrap_or_else(|error| json!({"status": "Fail", "msg": error.to_string()})));
    }
    let Inner { made, created, .. } = &mut *shared.inner.lock();
    let address = request["backendAddr"].as_str().unwrap_or_default().to_owned();
    let backends = made.values_mut().find(|(info, _)| *info == request["lbInfo"]).map(|(_, backends)| backends);
    let more = match hook {
        "createLoadBalancer" => {
            let (info, _) = made.entry(request["recordID"].as_str()?.to_owned()).or_insert_with(|| {
                *created += 1;
                let own = json!({"id": format!("lb-{created}"), "address": format!("127.0.0.{}", *created % 250)});
                (own.with(request["lbSpec"].clone()).with(json!({"serial": created.to_string()})), BTreeSet::new())
            });
            json!({"lbInfo": info})
        }
        "deleteLoadBalancer" => {
            made.retain(|_, (info, _)| *info != request["lbInfo"]);
            json!({})
        }
        "generateBackendAddr" => json!({"backendAddr": backend_address(request)?}),
        "ensureBackend" => {
            backends.map(|backends| backends.insert(address.clone()));
            json!({"injectedInfo": {"ticket": address}})
        }
        "deregisterBackend" => {
            backends.map(|backends| backends.remove(&address));
            json!({})
        }
        "ensureLoadBalancer" | "validateLoadBalancer" | "validateBackend" => json!({}),
        _ => return None,
    };
    Some(json!({"status": "Succ", "succ": true}).with(more))
}

fn backend_address(request: &Value) -> Option<String> {
    let (pod, node) = (&request["podBackend"], &request["serviceBackend"]);
    if let Some(ip) = pod["pod"]["status"]["podIP"].as_str() {
        return Some(format!("{ip}:{}", pod["port"]["port"]));
    }
    let port = node["service"]["spec"]["ports"].as_array()?.iter().find(|port| port["port"] == node["port"]["port"])?;
    Some(format!("{}:{}", node["nodeName"].as_str()?, port["nodePort"]))
}
