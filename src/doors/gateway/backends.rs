//! The backends behind a route, and their weights.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::model::{Attributes, BackendSpec, BackendSpecs, ObjectRef, Target};

use super::api::{GrantSpec, Reference, RouteSpec, protocol_of, routes_for};
use super::tables::TABLES;
use crate::api::{BalancerPoolSpec, Problem, TargetType};
use crate::cluster::{Meta, SERVICES, Service, ServicePort};
use crate::doors::pool::{Finder, has_weights};
use crate::reconcile::objects::Reader;

/// The most that drivers take.
const HEAVIEST: f64 = 100.0;
const BACKEND_NOT_FOUND: &str = "BackendNotFound";

/// A `backendRef` that leads to a Service's port.
pub struct BackendRef<'a> {
    pub meta: &'a Meta,
    pub service: &'a Service,
    port: &'a ServicePort,
    pub weight: u32,
}

/// Each of a route's `backendRefs`. `pool` is that of the Gateway, if it is known.
pub fn resolve<'a>(
    reader: &Reader<'a>,
    route: &Meta,
    spec: &RouteSpec,
    pool: Option<&BalancerPoolSpec>,
) -> Vec<Result<BackendRef<'a>, Problem>> {
    let references = spec.rules.iter().flat_map(|rule| &rule.backend_refs);
    references.map(|reference| resolve_one(reader, route, reference, pool)).collect()
}

fn resolve_one<'a>(
    reader: &Reader<'a>,
    route: &Meta,
    reference: &Reference,
    pool: Option<&BalancerPoolSpec>,
) -> Result<BackendRef<'a>, Problem> {
    let other_kind = || Problem::new("InvalidKind", format!("the backend {} is not a Service", reference.name));
    let object = reference.object(&SERVICES, route.namespace()).ok_or_else(other_kind)?;
    // Before looking for it, so that a status does not tell what another namespace holds.
    if object.namespace() != route.namespace() && !is_granted(reader, route, &object) {
        let message = format!("no ReferenceGrant in {} lets this route use {object}", object.namespace());
        return Err(Problem::new("RefNotPermitted", message));
    }
    let missing = |what: &str| Problem::new(BACKEND_NOT_FOUND, format!("{object} {what}"));
    let found = reader.services().get(&object).ok_or_else(|| missing("does not exist"))?;
    let service = found.get().ok_or_else(|| missing("cannot be read"))?;
    if service.kind == "ExternalName" {
        return Err(Problem::new("InvalidKind", format!("{object} is only another name for a host")));
    }
    let number = reference.port.unwrap_or_default();
    let protocol = protocol_of(&route.object);
    let port = service.port(number, protocol).ok_or_else(|| missing(&format!("has no port {number}/{protocol}")))?;
    if port.node_port.is_none() && pool.is_some_and(|pool| pool.target_type == TargetType::NodePort) {
        let message = format!("the pool sends traffic to node ports, and {object} has none; use type NodePort");
        return Err(Problem::new("NoNodePort", message));
    }
    Ok(BackendRef { meta: &found.meta, service, port, weight: reference.weight.unwrap_or(1) })
}

fn is_granted(reader: &Reader, route: &Meta, service: &ObjectRef) -> bool {
    let routes = routes_for(protocol_of(&route.object));
    let covers = |GrantSpec { from, to }: &GrantSpec| {
        from.iter().any(|from| from.is_to(routes) && from.namespace.as_deref() == Some(route.namespace()))
            && to.iter().any(|to| to.is_to(&SERVICES) && (to.name.is_empty() || to.name == service.name()))
    };
    let grants = reader.noting(&reader.part(&TABLES).grants).in_namespace(service.namespace());
    grants.iter().filter_map(|grant| grant.get()).any(|grant| covers(&grant.spec))
}

/// At most about `most` for each Service. A `backendRef` that cannot be resolved gets no traffic, so
/// that it never keeps another one whose grant was withdrawn.
pub fn behind(reader: &Reader, route: &Meta, spec: &RouteSpec, pool: &BalancerPoolSpec, most: usize) -> BackendSpecs {
    let finder = Finder::new(reader, Some(pool), pool.target_type == TargetType::NodePort);
    let least = least_served_weight(spec, pool);
    let mut services = Vec::new();
    for reference in resolve(reader, route, spec, Some(pool)).into_iter().flatten().filter(|it| it.weight >= least) {
        let targets = finder.behind((reference.meta, reference.service), reference.port, Some(&route.object), most);
        services.push((reference.weight, targets.unwrap_or_default()));
    }
    if has_weights(pool) && lacks_most_weight(spec, &services) {
        return BackendSpecs::new();
    }
    if let [(_, only)] = &services[..] {
        return only.clone();
    }
    let is_weighted = has_weights(pool);
    let mut backends = BackendSpecs::new();
    // Backends with one weight share their parameters.
    let mut alike = BTreeMap::<(u8, bool), BackendSpec>::new();
    for (target, (weight, is_terminating)) in weigh(services) {
        let backend = alike.entry((weight, is_terminating)).or_insert_with(|| {
            let parameters = Attributes::from_iter(is_weighted.then(|| ("weight".to_owned(), weight.to_string())));
            BackendSpec {
                parameters: Arc::new(parameters),
                terminating: is_terminating,
                route: Some(route.object.clone()),
                ..BackendSpec::default()
            }
        });
        backends.insert(target, backend.clone());
    }
    backends
}

/// The weight of each `backendRef`, whether or not it can be resolved.
pub fn weights_of(spec: &RouteSpec) -> impl Iterator<Item = u32> {
    spec.rules.iter().flat_map(|rule| &rule.backend_refs).map(|reference| reference.weight.unwrap_or(1))
}

/// A driver without weights would give a canary an equal share, so there only the heaviest backends are served.
pub fn least_served_weight(spec: &RouteSpec, pool: &BalancerPoolSpec) -> u32 {
    if has_weights(pool) { 1 } else { weights_of(spec).fold(1, u32::max) }
}

/// No driver can refuse a share of its connections, so the share of a backend without targets goes to the
/// others. That may double their traffic, and no more.
fn lacks_most_weight(spec: &RouteSpec, services: &[(u32, BackendSpecs)]) -> bool {
    let with_targets = services.iter().filter(|(_, targets)| !targets.is_empty());
    let served: u64 = with_targets.map(|(weight, _)| u64::from(*weight)).sum();
    2 * served < weights_of(spec).map(u64::from).sum()
}

/// Divides each Service's weight among its ready targets. Returns weights from 1 to 100, and who is terminating.
fn weigh(services: Vec<(u32, BackendSpecs)>) -> BTreeMap<Arc<Target>, (u8, bool)> {
    let mut shares = BTreeMap::<Arc<Target>, (f64, bool)>::new();
    for (weight, targets) in services {
        let ready = targets.iter().filter(|(_, spec)| !spec.terminating).count();
        for (target, spec) in targets.iter() {
            let (share, is_leaving) = shares.entry(target.clone()).or_insert((0.0, true));
            *share += f64::from(weight) / ready.max(1) as f64;
            *is_leaving &= spec.terminating;
        }
    }
    let has_ready = shares.values().any(|(_, is_terminating)| !is_terminating);
    let counted = shares.values().filter(|(_, is_terminating)| !(has_ready && *is_terminating));
    let largest = counted.map(|(share, _)| *share).fold(0.0, f64::max);
    let scaled = |share: f64| (HEAVIEST * share / largest).round().clamp(1.0, HEAVIEST) as u8;
    shares.into_iter().map(|(target, (share, is_terminating))| (target, (scaled(share), is_terminating))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn weights(services: &[(u32, &[&str])]) -> Vec<u8> {
        let found = |name: &&str| {
            let spec = BackendSpec { terminating: name.ends_with("leaving"), ..BackendSpec::default() };
            (Arc::new(Target::Address((*name).into())), spec)
        };
        let services = services.iter().map(|(weight, names)| (*weight, names.iter().map(found).collect()));
        weigh(services.collect()).into_values().map(|(weight, _)| weight).collect()
    }

    #[test]
    fn a_weight_belongs_to_the_service_and_is_divided_among_its_pods() {
        assert_eq!(weights(&[(70, &["a"]), (30, &["b"])]), [100, 43]);
        assert_eq!(weights(&[(1, &["a1", "a2", "a3", "a4"]), (1, &["b"])]), [25, 25, 25, 25, 100]);
        assert_eq!(weights(&[(1_000_000, &["a"]), (1, &["b"])]), [100, 1]);
        assert_eq!(weights(&[(1, &["a", "both"]), (1, &["both", "c"])]), [50, 100, 50]);
        assert_eq!(weights(&[(1, &["a"]), (2, &["b"]), (1000, &["c-leaving"])]), [50, 100, 100]);
    }
}
