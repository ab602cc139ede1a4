//! The backends behind each port of a claim.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::DesiredBackends;
use berth_actors::model::{BackendSpec, BackendSpecs, DesiredPort, Name, ObjectRef, Request};

use super::way::Way;
use crate::api::{BalancerPoolSpec, Condition, Mode, Problem, TargetType};
use crate::cluster::{PODS, Service, ServicePort};
use crate::doors::pool::{Finder, backends_of_ports, ports_of};
use crate::reconcile::objects::{Reader, selectorless, targets};

/// Refuses a target that the pool has no way to reach.
pub(super) fn check(
    reader: &Reader,
    pool: &BalancerPoolSpec,
    target: &ObjectRef,
    ports: &[DesiredPort],
) -> Result<(), Problem> {
    if target.kind() == PODS.id {
        let is_reachable = pool.mode == Mode::Direct && pool.target_type == TargetType::Pod;
        let message = "a Pod can only claim from a pool with mode Direct and targetType Pod";
        return if is_reachable { Ok(()) } else { Err(Problem::new("UnsupportedTarget", message)) };
    }
    let Some(service) = reader.services().get(target).and_then(|service| service.get()) else { return Ok(()) };
    if service.selector.is_empty() {
        check_selectorless(reader, pool, target, service)?;
    }
    if pool.mode != Mode::Direct || pool.target_type != TargetType::NodePort {
        return Ok(());
    }
    let lacks_node_port =
        |desired: &&DesiredPort| port_for(service, desired).is_some_and(|port| port.node_port.is_none());
    match ports.iter().find(lacks_node_port) {
        Some(desired) => {
            let message = format!(
                "the pool sends traffic to node ports, and port {} has none; use type NodePort",
                desired.wanted
            );
            Err(Problem::new("NoNodePort", message))
        }
        None => Ok(()),
    }
}

fn check_selectorless(
    reader: &Reader,
    pool: &BalancerPoolSpec,
    target: &ObjectRef,
    service: &Service,
) -> Result<(), Problem> {
    let obstacle = if service.kind == "ExternalName" {
        "is only another name for a host"
    } else if pool.mode != Mode::Direct {
        "needs a pool with mode Direct"
    } else if reader.slices().unavailable().is_some() {
        "Berth's account may not list and watch EndpointSlices; grant it the rules that `berth roles` prints"
    } else {
        return Ok(());
    };
    Err(Problem::new("NoSelector", format!("{target} has no selector, and {obstacle}")))
}

/// Says which endpoints of a Service without a selector do not count.
pub(super) fn refused_endpoints(
    reader: &Reader,
    target: &ObjectRef,
    requests: &[(Name, Arc<Request>)],
) -> Option<Condition> {
    let found = reader.services().get(target)?;
    let service = found.get().filter(|service| service.selector.is_empty())?;
    requests.iter().find_map(|(name, request)| {
        let pool = &reader.pools().named("", name)?.get()?.spec;
        let external = pool.external_networks().ok()?;
        let mut ports = request.ports.iter().filter_map(|desired| port_for(service, desired));
        let why = ports.find_map(|port| selectorless::endpoints(reader, &found.meta, port, &external).refused.pop())?;
        let effect = match pool.target_type {
            TargetType::Pod => "that endpoint gets no traffic",
            TargetType::NodePort => "the port gets no traffic, since a node would pass some on to that endpoint",
        };
        Some(Condition::new(
            "EndpointsAccepted",
            false,
            "EndpointNotAllowed",
            format!("{why}, so from pool {name} {effect}"),
        ))
    })
}

/// The backends of every port of these requests, in each pool that has a way to the target.
pub(super) fn of(
    reader: &Reader,
    target: &ObjectRef,
    requests: &[(Name, Arc<Request>)],
    way_in: impl Fn(&Name) -> Option<Way>,
) -> Vec<DesiredBackends> {
    let ways: BTreeMap<&Name, Way> = requests.iter().filter_map(|(pool, _)| Some((pool, way_in(pool)?))).collect();
    backends_of_ports(ports_of(requests), |pool, port, most| {
        let way = *ways.get(pool)?;
        let spec = reader.pools().named("", pool).and_then(|pool| Some(&pool.get()?.spec));
        if way == Way::Delegated {
            return Some(BackendSpecs::new());
        }
        let finder = Finder::new(reader, spec, way == Way::ToNodePorts);
        behind(reader, &finder, target, port, most)
    })
}

fn port_for<'a>(service: &'a Service, desired: &DesiredPort) -> Option<&'a ServicePort> {
    let is_namesake = |port: &&ServicePort| {
        port.name.as_ref() == Some(&desired.name) && port.protocol() == Ok(desired.wanted.protocol)
    };
    service.port(desired.wanted.port, desired.wanted.protocol).or_else(|| service.ports.iter().find(is_namesake))
}

/// `None` if they cannot be known, so that the listener keeps the ones it has.
fn behind(
    reader: &Reader,
    finder: &Finder,
    target: &ObjectRef,
    desired: &DesiredPort,
    most: usize,
) -> Option<BackendSpecs> {
    if target.kind() == PODS.id {
        let pod = reader.pods().get(target).filter(|pod| targets::is_serving(pod));
        let family = finder.family.unwrap_or_default();
        let target = pod.and_then(|pod| targets::pod_target(pod, desired.wanted.port, desired.wanted.protocol, family));
        // Nothing replaces it, so it gets traffic to the end.
        return Some(target.map(|target| (target, BackendSpec::default())).into_iter().collect());
    }
    let Some(found) = reader.services().get(target) else { return Some(BackendSpecs::new()) };
    let service = found.get()?;
    let Some(port) = port_for(service, desired) else { return Some(BackendSpecs::new()) };
    finder.behind((&found.meta, service), port, None, most)
}
