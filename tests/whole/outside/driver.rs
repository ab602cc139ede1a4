//! The webhook driver in front of the simulated balancers, with its faults.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use http::StatusCode;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::balancers::Balancers;
use super::trail::Trail;
use crate::script::DriverFault;
use crate::script::objects::DRIVER_TOKEN;
use crate::support::*;

const SLOWEST_MILLIS: u64 = 2000;

#[derive(Default)]
struct Inner {
    balancers: Balancers,
    faults: Vec<DriverFault>,
    /// Whether the next call is one of every other.
    is_hit: bool,
    changes: Vec<String>,
    listed: BTreeSet<String>,
    trail: Trail,
}

#[derive(Clone)]
pub struct Driver(Arc<Mutex<Inner>>);

impl Driver {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Inner { balancers: Balancers::new(), ..Inner::default() })))
    }

    pub fn routes(&self) -> Router {
        Router::new().route("/{hook}", post(handle)).route("/lax/{hook}", post(handle_laxly)).with_state(self.clone())
    }

    pub fn balancers(&self) -> MappedMutexGuard<'_, Balancers> {
        MutexGuard::map(self.0.lock(), |inner| &mut inner.balancers)
    }

    pub fn trail(&self) -> MappedMutexGuard<'_, Trail> {
        MutexGuard::map(self.0.lock(), |inner| &mut inner.trail)
    }

    pub fn strike(&self, fault: DriverFault) {
        let Inner { balancers, faults, .. } = &mut *self.0.lock();
        let sockets = balancers.own_sockets();
        let chosen = |which| sockets.iter().cycle().nth(which);
        match fault {
            DriverFault::Fails | DriverFault::LosesReplies | DriverFault::IsSlow => faults.push(fault),
            DriverFault::ForgetsListener(which) => {
                balancers.listeners.retain(|socket, _| Some(socket) != chosen(which))
            }
            DriverFault::ForgetsBackends(which) => {
                if let Some(listener) = chosen(which).and_then(|socket| balancers.listeners.get_mut(socket)) {
                    listener.backends.clear();
                }
            }
            DriverFault::ChangesAddress(which) => balancers.change_address(which),
        }
    }

    pub fn heal(&self) {
        self.0.lock().faults.clear();
    }

    /// The calls that could change something, since this was last asked.
    pub fn take_changes(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().changes)
    }

    pub fn forget_listings(&self) {
        self.0.lock().listed.clear();
    }

    /// Whether each balancer was listed since [`Self::forget_listings`].
    pub fn has_listed_all(&self) -> bool {
        let inner = self.0.lock();
        inner.balancers.addresses.keys().all(|id| inner.listed.contains(id))
    }
}

async fn handle(State(driver): State<Driver>, Path(hook): Path<String>, Json(request): Json<Value>) -> Response {
    let (response, is_slow) = {
        let inner = &mut *driver.0.lock();
        (inner.respond(&hook, &request), inner.faults.contains(&DriverFault::IsSlow))
    };
    // After the work, since no caller can guard against a call that acts long after it has given up.
    if is_slow {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..SLOWEST_MILLIS))).await;
    }
    response
}

/// As a driver that knows no settings: it says nothing of itself, and ignores what it is given.
async fn handle_laxly(driver: State<Driver>, hook: Path<String>, Json(mut request): Json<Value>) -> Response {
    if *hook == "describeDriver" {
        return StatusCode::NOT_FOUND.into_response();
    }
    request["attributes"].take();
    handle(driver, hook, Json(request)).await
}

impl Inner {
    fn respond(&mut self, hook: &str, request: &Value) -> Response {
        if ["create", "ensure", "delete", "deregister"].iter().any(|verb| hook.starts_with(verb)) {
            self.changes.push(format!("{hook} {} {}", request["lbInfo"], request["backendAddr"]));
        }
        self.is_hit = !self.is_hit;
        // If one of LBCF's is refused when it is repeated, Berth takes it for one that never happened.
        let is_repeated_creation = hook == "createLoadBalancer" && self.balancers.has_made_standalone(request);
        if self.is_hit && self.faults.contains(&DriverFault::Fails) && !is_repeated_creation {
            // Some drivers quote the request.
            return Json(json!({"status": "Fail", "msg": format!("not now, {DRIVER_TOKEN}")})).into_response();
        }
        let Some(reply) = self.balancers.answer(hook, request) else { return StatusCode::NOT_FOUND.into_response() };
        if let Some((socket, listener)) = self.balancers.listener_in(request) {
            self.trail.note_listener(socket, listener);
        }
        if self.is_hit && self.faults.contains(&DriverFault::LosesReplies) {
            return StatusCode::BAD_GATEWAY.into_response();
        }
        if hook == "listLoadBalancer" {
            self.listed.extend(request["lbInfo"]["id"].as_str().map(str::to_owned));
        }
        Json(reply).into_response()
    }
}
