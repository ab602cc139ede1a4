//! A route's status: one entry for each parent that is a Gateway of Berth's. Other controllers' entries stay.

use berth_actors::model::{ObjectRef, Protocol};
use serde_json::{Value, json};

use super::conditions::{self, ACCEPTED, RESOLVED_REFS};
use super::fields::{items, put};
use crate::api::{BalancerPoolSpec, Condition, Problem};
use crate::cluster::{ApiError, Meta};
use crate::doors::gateway::api::{CONTROLLER, GATEWAYS, OLD_TCP_ROUTES, OLD_UDP_ROUTES, Reference, Route, RouteSpec};
use crate::doors::gateway::api::{protocol_of, routes_for};
use crate::doors::gateway::backends;
use crate::doors::gateway::tables::TABLES;
use crate::doors::gateway::{attachment, class};
use crate::doors::pool::has_weights;
use crate::reconcile::objects::Reader;
use crate::reconcile::report::SETTINGS_ENFORCED;
use crate::reconcile::status::Writer;

const MAX_PARENTS: usize = 32;

pub async fn write(writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let protocol = protocol_of(object);
    let found = writer.read_and_follow(|_, reader| {
        let found = reader.part(&TABLES).routes(protocol).get(object)?;
        let route = found.get()?;
        let parents = parents(reader, &found.meta, route);
        (!parents.iter().eq(items(&route.status["parents"]))).then(|| (found.meta.clone(), parents))
    });
    let Some((meta, parents)) = found else { return Ok(()) };
    let resource = if writer.env.kube.serves(routes_for(protocol)).await? {
        routes_for(protocol)
    } else if protocol == Protocol::Udp {
        &OLD_UDP_ROUTES
    } else {
        &OLD_TCP_ROUTES
    };
    put(writer, resource, &meta, &Value::Null, json!({"parents": parents})).await
}

/// The whole list, with Berth's entries where they were.
fn parents(reader: &Reader, meta: &Meta, route: &Route) -> Vec<Value> {
    let with_conditions = |parent| Some((json!(parent), conditions_for(reader, meta, &route.spec, parent)?));
    let mut own: Vec<_> = route.spec.parent_refs.iter().filter_map(with_conditions).collect();
    let entry = |(parent, new): (Value, Vec<Condition>), old: &Value| {
        let conditions = conditions::merged(new, &old["conditions"], meta);
        json!({"parentRef": parent, "controllerName": CONTROLLER, "conditions": conditions})
    };
    let mut all = Vec::new();
    for old in items(&route.status["parents"]) {
        if old["controllerName"] != CONTROLLER {
            all.push(old.clone());
        } else if let Some(position) = own.iter().position(|(parent, _)| *parent == old["parentRef"]) {
            all.push(entry(own.remove(position), old));
        }
    }
    all.extend(own.into_iter().map(|new| entry(new, &Value::Null)));
    all.truncate(MAX_PARENTS);
    all
}

/// `None` if the parent is missing, or not Berth's.
fn conditions_for(reader: &Reader, meta: &Meta, spec: &RouteSpec, parent: &Reference) -> Option<Vec<Condition>> {
    let found = reader.noting(&reader.part(&TABLES).gateways).get(&parent.object(&GATEWAYS, meta.namespace())?)?;
    let gateway = &found.get()?.spec;
    let pool = class::pool_for(reader, &found.meta, gateway)?.ok().map(|(_, pool)| pool);
    let accepted = attachment::listeners_for(reader, (&found.meta, gateway), (meta, spec), parent);
    let backends = backends::resolve(reader, meta, spec, pool);
    let unresolved = backends.iter().find_map(|backend| backend.as_ref().err().cloned());
    let standard = [
        conditions::of(ACCEPTED, accepted.map(|_| format!("it is attached to {}", found.meta.object))),
        conditions::of(RESOLVED_REFS, unresolved.map_or(Ok("its backends are found"), Err)),
    ];
    let ignored = ignored_weights(spec, pool).map(|problem| conditions::own(problem.condition(SETTINGS_ENFORCED)));
    Some(standard.into_iter().chain(ignored).collect())
}

fn ignored_weights(spec: &RouteSpec, pool: Option<&BalancerPoolSpec>) -> Option<Problem> {
    let pool = pool?;
    let weights: Vec<_> = backends::weights_of(spec).filter(|weight| *weight > 0).collect();
    if has_weights(pool) || weights.len() < 2 {
        return None;
    }
    let heaviest = backends::least_served_weight(spec, pool);
    let outcome = if weights.iter().all(|weight| *weight == heaviest) {
        "every pod of the backends gets an equal share".to_owned()
    } else {
        let references = spec.rules.iter().flat_map(|rule| &rule.backend_refs).zip(backends::weights_of(spec));
        let served = references.filter(|(_, weight)| *weight == heaviest);
        let names: Vec<_> = served.map(|(reference, _)| reference.name.as_str()).collect();
        format!("only the heaviest backend gets traffic: {}", names.join(" and "))
    };
    Some(Problem::new("SettingNotEnforced", format!("the pool's driver has no weights, so {outcome}")))
}
