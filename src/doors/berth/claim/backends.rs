//! The members behind each port of a claim.

use std::sync::Arc;

use berth_actors::Backends;
use berth_actors::model::{Member, Name, ObjectRef, PortAsk, Request, Target};

use super::last_good::Way;
use crate::api::{BalancerPoolSpec, Mode, Problem, TargetType};
use crate::cluster::{FamilyChoice, Meta, PODS, Service, ServicePort};
use crate::doors::pool::family_choice;
use crate::reconcile::limits::Allowance;
use crate::reconcile::sources::{Reader, members};

/// Refuses a target that the pool has no way to reach.
pub(super) fn check(
    reader: &Reader,
    pool: &BalancerPoolSpec,
    target: &ObjectRef,
    asks: &[PortAsk],
) -> Result<(), Problem> {
    if target.kind() == PODS.id {
        let is_reachable = pool.mode == Mode::Direct && pool.target_type == TargetType::Pod;
        let message = "a Pod can only claim from a pool with mode Direct and targetType Pod";
        return if is_reachable { Ok(()) } else { Err(Problem::new("UnsupportedTarget", message)) };
    }
    let Some(service) = reader.services().get(target).and_then(|service| service.get()) else { return Ok(()) };
    if service.selector.is_empty() {
        return Err(Problem::new("NoSelector", format!("{target} has no selector, so Berth cannot find its pods")));
    }
    let lacks_node_port = |ask: &&PortAsk| port_for(service, ask).is_some_and(|port| port.node_port.is_none());
    match asks
        .iter()
        .find(lacks_node_port)
        .filter(|_| pool.mode == Mode::Direct && pool.target_type == TargetType::NodePort)
    {
        Some(ask) => {
            let message =
                format!("the pool sends traffic to node ports, and port {} has none; use type NodePort", ask.wanted);
            Err(Problem::new("NoNodePort", message))
        }
        None => Ok(()),
    }
}

/// The members for every port that is asked for or still held, so that a claim with a problem, or
/// between two pools, keeps following its pods.
pub(super) fn of(
    reader: &Reader,
    target: &ObjectRef,
    requests: impl Iterator<Item = (Name, Arc<Request>)>,
    way_in: impl Fn(&Name) -> Option<Way>,
) -> Vec<Backends> {
    let mut all = Vec::<Backends>::new();
    let (member, mut allowance) = (Member::default(), Allowance::default());
    for (pool, request) in requests {
        let Some(way) = way_in(&pool) else { continue };
        let family = reader.pools().named("", &pool).and_then(|pool| family_choice(&pool.get()?.spec));
        for ask in &request.ports {
            if all.iter().any(|known| known.pool == pool && known.port.wanted == ask.wanted) {
                continue;
            }
            if let Some(targets) = targets(reader, way, family, target, ask, allowance.left()) {
                let mut members = Arc::new(targets.into_iter().map(|target| (target, member.clone())).collect());
                allowance.spend(&mut members);
                all.push(Backends { pool: pool.clone(), port: ask.clone(), members });
            }
        }
    }
    all
}

fn port_for<'a>(service: &'a Service, ask: &PortAsk) -> Option<&'a ServicePort> {
    let is_namesake =
        |port: &&ServicePort| port.name.as_ref() == Some(&ask.name) && port.protocol() == Ok(ask.wanted.protocol);
    service.port(ask.wanted.port, ask.wanted.protocol).or_else(|| service.ports.iter().find(is_namesake))
}

/// `None` if they cannot be known, so that the listener keeps the ones it has.
fn targets(
    reader: &Reader,
    way: Way,
    family: Option<FamilyChoice>,
    target: &ObjectRef,
    ask: &PortAsk,
    most: usize,
) -> Option<Vec<Arc<Target>>> {
    let namespace = target.namespace();
    if way == Way::Delegated {
        return Some(Vec::new());
    } else if target.kind() == PODS.id {
        let pod = reader.pods().named(namespace, target.name()).filter(|pod| members::is_serving(pod));
        return Some(
            pod.and_then(|pod| {
                members::pod_target(pod, ask.wanted.port, ask.wanted.protocol, family.unwrap_or_default())
            })
            .into_iter()
            .collect(),
        );
    }
    let Some(found) = reader.services().named(namespace, target.name()) else { return Some(Vec::new()) };
    let service = found.get()?;
    let Some(port) = port_for(service, ask) else { return Some(Vec::new()) };
    let family = family.unwrap_or(service.family_choice());
    if way == Way::ToNodePorts {
        return Some(node_ports(reader, &found.meta, service, port, family));
    }
    let mut pods = members::ready_pods(reader, namespace, service);
    if pods.len() > most {
        pods.select_nth_unstable_by_key(most, |pod| pod.meta.object.clone());
        pods.truncate(most);
    }
    Some(members::at_target_port(&pods, port, family))
}

fn node_ports(
    reader: &Reader,
    meta: &Meta,
    service: &Service,
    port: &ServicePort,
    family: FamilyChoice,
) -> Vec<Arc<Target>> {
    let nodes = match service.is_local() {
        true => members::nodes_of(reader, &members::ready_pods(reader, meta.namespace(), service)),
        false => reader.nodes().all().collect(),
    };
    let chosen = nodes.into_iter().filter(|node| members::takes_traffic(node));
    chosen.filter_map(|node| members::node_target(node, meta, port, family)).collect()
}
