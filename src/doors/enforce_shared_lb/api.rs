//! enforce-shared-lb's read-only HTTP API. A "project" is a namespace, and a "backend" a Service.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use berth_actors::model::{Balancer, ObjectRef};
use http::{HeaderValue, StatusCode, header};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::config::NAME;
use crate::cluster::SERVICES;
use crate::reconcile::objects::Shared;

/// Set once the state is known. Until then, an empty list would be a wrong answer.
pub type Running = Arc<OnceLock<Arc<Shared>>>;

pub fn routes(running: Running) -> Router {
    let health = async || Json(json!({"code": 200, "message": "running"}));
    let open_to_all = async |mut response: Response| {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        response
    };
    let routes = Router::new().route("/health", get(health)).route("/api/{*path}", get(answer));
    routes.layer(axum::middleware::map_response(open_to_all)).with_state(running)
}

async fn answer(State(running): State<Running>, Path(path): Path<String>) -> Response {
    let refusal = |status: StatusCode, why| (status, Json(json!({"code": status.as_u16(), "message": why})));
    let Some(shared) = running.get() else {
        return refusal(StatusCode::SERVICE_UNAVAILABLE, "starting").into_response();
    };
    match data(shared, &path.trim_end_matches('/').split('/').collect::<Vec<_>>()) {
        Some(data) => Json(json!({"code": 200, "data": data})).into_response(),
        None => refusal(StatusCode::NOT_FOUND, "no such route").into_response(),
    }
}

fn data(shared: &Shared, path: &[&str]) -> Option<Value> {
    let all = shared.view.balancers().into_iter().filter(|balancer| balancer.spec.is_in(NAME));
    let mut balancers: BTreeMap<_, _> =
        all.filter_map(|balancer| Some((balancer.handle.as_ref()?.get("id")?.clone(), balancer))).collect();
    let (&namespace, route) = path.split_first()?;
    if path == ["project"] {
        let claims = balancers.values().flat_map(|balancer| balancer.claims());
        return Some(json!(claims.map(ObjectRef::namespace).collect::<BTreeSet<_>>()));
    }
    balancers.retain(|_, balancer| balancer.claims().any(|claim| claim.namespace() == namespace));
    let sockets = |id: &str| balancers.get(id).map(|balancer| balancer.sockets()).unwrap_or_default();
    Some(match *route {
        ["loadbalancer"] => balancers.iter().map(|(id, balancer)| (id.clone(), balancer.free_slots())).collect(),
        ["loadbalancer", id] => {
            let protocols: BTreeSet<_> = sockets(id).iter().map(|socket| socket.transport.to_string()).collect();
            json!(Some(protocols).filter(|protocols| !protocols.is_empty()))
        }
        ["loadbalancer", id, protocol] => {
            let sockets = sockets(id).into_iter().filter(|socket| protocol.parse() == Ok(socket.transport));
            sockets.map(|socket| socket.port.to_string()).collect()
        }
        ["backend"] => {
            let held = balancers.iter().flat_map(|(id, it)| it.listeners.values().map(move |held| (id, held)));
            let live = held.filter(|(_, held)| held.is_live() && held.grant.owner.claim.namespace() == namespace);
            live.map(|(id, held)| (held.grant.owner.claim.name(), id.as_str())).collect()
        }
        ["backend", name] => {
            let service = SERVICES.object(namespace, name);
            json!(balancers.values().map(|balancer| ports(shared, balancer, &service)).find(|ports| !ports.is_empty()))
        }
        _ => return None,
    })
}

/// In the Service's order. A named target port is 0.
fn ports(shared: &Shared, balancer: &Balancer, service: &ObjectRef) -> Vec<Value> {
    let found = shared.cache.read().cluster.services.get(service).cloned();
    let own = found.as_ref().and_then(|found| found.get()).map(|found| &found.ports[..]).unwrap_or_default();
    let ports = balancer.listeners_of(service).map(|(key, held)| {
        let name = &held.grant.desired.name;
        let index = own.iter().position(|port| port.name.as_ref().is_none_or(|own| own == name));
        let target = match index.and_then(|index| own[index].target_port.as_ref()) {
            Some(IntOrString::Int(number)) => *number,
            _ => 0,
        };
        (index, json!({"name": name, "protocol": key.protocol.to_string(), "port": key.port, "target_port": target}))
    });
    let mut ports: Vec<_> = ports.collect();
    ports.sort_by_key(|(index, _)| *index);
    ports.into_iter().map(|(_, port)| port).collect()
}
