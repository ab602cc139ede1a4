//! Takes a request to the read or the write that it asks for.

use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::body::Body;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, header};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::kinds::Kind;
use super::rbac::{Access, Account};
use super::reads;
use super::refusal::Refusal;
use super::route::Route;
use super::state::State;
use super::writes::Write;

/// A handle: its clones are the same server.
#[derive(Clone)]
pub struct ApiServer(Arc<Mutex<State>>);

impl Default for ApiServer {
    /// One with the namespaces `default` and `kube-system`.
    fn default() -> Self {
        let mut state = State::default();
        state.kinds.extend(Kind::built_in().into_iter().map(Arc::new));
        let server = Self(Arc::new(Mutex::new(state)));
        for name in ["default", "kube-system"] {
            let (mut head, ()) = Request::new(()).into_parts();
            head.method = Method::POST;
            head.uri = http::Uri::from_static("/api/v1/namespaces");
            server.answer(&Account::Administrator, &head, json!({"metadata": {"name": name}}).to_string().as_bytes());
        }
        server
    }
}

impl ApiServer {
    /// Another server, which starts with this one's objects. It costs far less than making them again.
    pub fn fork(&self) -> Self {
        let mut state = self.0.lock().clone();
        state.compact();
        Self(Arc::new(Mutex::new(state)))
    }

    /// As a restore of etcd does, from a [`fork`](Self::fork). Watches are not told, and hear nothing more.
    pub fn go_back_to(&self, snapshot: &Self) {
        let earlier = snapshot.0.lock().clone();
        self.0.lock().go_back_to(earlier);
    }

    /// Gives `kube-system` another UID, as a cluster that was built anew has.
    pub fn change_cluster_id(&self) {
        let state = &mut *self.0.lock();
        let kind = state.kinds.iter().find(|kind| kind.plural == "namespaces").cloned();
        let Some((kind, system)) = kind.zip(state.get("namespaces", "", "kube-system").cloned()) else { return };
        let mut system = system.value.clone();
        system["metadata"]["uid"] = format!("rebuilt-{}", state.next_number()).into();
        state.commit(&kind, (String::new(), "kube-system".into()), system, Default::default(), false);
    }

    /// A client with every permission, and without delays. It works only in the runtime that made it.
    pub fn client(&self) -> kube::Client {
        self.client_of(Account::Administrator)
    }

    /// As [`client`](Self::client), with the permissions of `account`.
    pub fn client_of(&self, account: Account) -> kube::Client {
        let server = self.clone();
        let answer = move |request: Request<kube::client::Body>| {
            let server = server.clone();
            let account = account.clone();
            async move {
                let (head, body) = request.into_parts();
                Ok::<_, kube::Error>(server.answer(&account, &head, &body.collect_bytes().await?))
            }
        };
        kube::Client::new(tower::service_fn(answer), "default")
    }

    /// As `--service-node-port-range` does.
    pub fn set_node_ports(&self, range: RangeInclusive<u64>) {
        self.0.lock().node_ports = Some(range);
    }

    /// Ends every watch with "too old resource version", as a restart of the real one can.
    pub fn expire_watches(&self) {
        self.0.lock().compact();
    }

    /// The objects of a kind, such as `pods` or `portclaims.berth.dev`, without the cost of a request.
    pub fn objects(&self, qualified: &str) -> Vec<Value> {
        self.0.lock().objects(qualified).map(|object| object.value.clone()).collect()
    }

    pub fn object(&self, qualified: &str, namespace: &str, name: &str) -> Option<Value> {
        self.0.lock().get(qualified, namespace, name).map(|object| object.value.clone())
    }

    /// Shows `witness` each object that is written or deleted, with all that is then stored.
    pub fn after_each_write(&self, witness: impl Fn(&Value, &State) + Send + Sync + 'static) {
        self.0.lock().witness = Some(Arc::new(witness));
    }

    pub fn answer(&self, account: &Account, head: &Parts, body: &[u8]) -> Response<Body> {
        let (status, body) = match self.serve(account, head, body) {
            Ok(body) if head.method == Method::POST => (StatusCode::CREATED, body),
            Ok(body) => (StatusCode::OK, body),
            Err(refusal) => {
                (StatusCode::from_u16(refusal.code).unwrap_or_default(), refusal.to_status().to_string().into())
            }
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response
    }

    fn serve(&self, account: &Account, head: &Parts, body: &[u8]) -> Result<Body, Refusal> {
        if head.uri.path() == "/version" {
            return Ok(version().to_string().into());
        }
        let route = Route::of(&head.uri).ok_or_else(Refusal::no_such_path)?;
        let body = if body.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(body) };
        let body = body.map_err(|error| Refusal::new(400, "BadRequest", error))?;
        let state = &mut *self.0.lock();
        if route.plural.is_empty() {
            return Ok(discovery(state, &route)?.to_string().into());
        }
        if route.plural == "selfsubjectaccessreviews" {
            let is_allowed = Access::in_review(&body).check(state, account).is_ok();
            return Ok(json!({"spec": body["spec"], "status": {"allowed": is_allowed}}).to_string().into());
        }

        let verb = verb_of(&head.method, &route);
        let Route { group, plural, subresource, namespace, name, .. } = &route;
        let access = Access { verb, group, plural, subresource, namespace, name };
        access.check(state, account).map_err(|message| Refusal::new(403, "Forbidden", message))?;
        let kind = state.kind(&route)?;
        if route.parameter("dryRun").is_some() {
            return Err(Refusal::not_simulated("dry runs"));
        }
        match verb {
            "list" => Ok(reads::list(state, &kind, &route)?.into()),
            "watch" => reads::watch(self.0.clone(), kind, &route),
            _ => {
                let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
                serve_one(Write { state, kind: &kind, route }, verb, content_type.unwrap_or_default(), body)
            }
        }
    }
}

fn serve_one(mut write: Write, verb: &str, content_type: &str, body: Value) -> Result<Body, Refusal> {
    let object = match (verb, write.route.subresource.as_str()) {
        (_, "status") if !write.kind.has_status => Err(Refusal::no_such_path()),
        ("get", "" | "status") => write.find(),
        ("create", "") => write.create(body),
        ("create", "binding") => {
            write.bind(&body)?;
            return Ok(json!({"apiVersion": "v1", "kind": "Status", "status": "Success"}).to_string().into());
        }
        ("update", "" | "status") => write.replace(body),
        ("patch", "" | "status") => write.patch(content_type, body),
        ("delete", "") => write.delete(&body),
        (verb, subresource) => Err(Refusal::not_simulated(format!("{verb} {}/{subresource}", write.route.plural))),
    };
    Ok(object?.in_version(&write.route.api_version()).into())
}

fn verb_of(method: &Method, route: &Route) -> &'static str {
    match *method {
        Method::GET if route.is_watch() => "watch",
        Method::GET if route.name.is_empty() => "list",
        Method::GET => "get",
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE if !route.name.is_empty() => "delete",
        _ => "deletecollection",
    }
}

fn discovery(state: &State, route: &Route) -> Result<Value, Refusal> {
    let kinds = state.kinds.iter().filter(|kind| kind.group == route.group && kind.version == route.version);
    let entry = |kind: &Arc<Kind>| json!({"name": kind.plural, "kind": kind.name, "namespaced": kind.is_namespaced});
    let resources: Vec<_> = kinds.map(entry).collect();
    if resources.is_empty() {
        return Err(Refusal::no_such_path());
    }
    Ok(json!({"kind": "APIResourceList", "groupVersion": route.api_version(), "resources": resources}))
}

/// That of the real one in the tests.
fn version() -> Value {
    json!({"major": "1", "minor": "34", "gitVersion": "v1.34.0"})
}
