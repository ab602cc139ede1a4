//! The backends behind a rule.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use berth_actors::model::{
    BackendSpec, BackendSpecs, DesiredPort, Destination, DestinationPart as Part, Protocol, Target,
};

use super::api::{AppNode, AppPort, Weight};
use super::tables::TABLES;
use crate::api::{BalancerPoolSpec, Registry, TargetType};
use crate::cluster::{FamilyChoice, Meta, Object, Pod, selects};
use crate::doors::pool::{family_choice, has_weights};
use crate::reconcile::objects::{Reader, targets};

/// clb-controller never served its Services, so a rule that names one must not start to expose it.
pub const HIDDEN_NAMESPACE: &str = "kube-system";
const DEFAULT_WEIGHT: i64 = 10;
pub const WEIGHT_PARAMETER: &str = "weight";

/// Each target, with the object whose labels give its weight.
type Found<'a> = Vec<(Arc<Target>, &'a Meta)>;
type Ordinals<'a> = HashMap<u16, &'a Arc<Object<Pod>>>;

pub struct Finder<'a, 'r> {
    reader: &'r Reader<'a>,
    /// By namespace and `serviceName`, so that a range reads its pods once.
    sets: HashMap<(String, String), Option<Ordinals<'a>>>,
}

impl<'a, 'r> Finder<'a, 'r> {
    pub fn new(reader: &'r Reader<'a>) -> Self {
        Self { reader, sets: HashMap::new() }
    }

    /// `None` if they cannot be known, so that the listener keeps the ones it has.
    pub fn behind(
        &mut self,
        pool: &BalancerPoolSpec,
        desired: &DesiredPort,
        weights: &[Weight],
    ) -> Option<BackendSpecs> {
        let to = desired.destination.as_deref()?;
        let protocol = desired.wanted.protocol.transport();
        let is_overlay = pool.target_type == TargetType::NodePort;
        let family = family_choice(pool);
        let found = match (pool.rules.registry, to.part) {
            (Registry::Kubernetes, Part::Port(_)) if to.namespace == HIDDEN_NAMESPACE => Vec::new(),
            (Registry::Kubernetes, Part::Port(port)) => self.of_service(to, port, protocol, is_overlay, family)?,
            (Registry::Kubernetes, Part::Ordinal(ordinal)) => {
                let pod = self.stateful_pods(to)?.get(&ordinal).copied();
                let target = |pod: &'a Arc<Object<Pod>>| {
                    Some((
                        targets::pod_target(pod, desired.wanted.port, protocol, family.unwrap_or_default())?,
                        &*pod.meta,
                    ))
                };
                pod.and_then(target).into_iter().collect()
            }
            (Registry::Custom, Part::Port(port)) => self.of_app(to, port, protocol, is_overlay)?,
            (Registry::Custom, Part::Ordinal(_)) => Vec::new(),
        };
        let weighed = weigh(found, weights);
        if has_weights(pool) || weights.is_empty() {
            return Some(specs_of(weighed, Some(DEFAULT_WEIGHT)));
        }
        // Each is recorded with its weight, which shows that others may have been left out.
        Some(specs_of(heaviest_of(weighed), None))
    }

    fn of_service(
        &self,
        to: &Destination,
        number: u16,
        protocol: Protocol,
        is_overlay: bool,
        family: Option<FamilyChoice>,
    ) -> Option<Found<'a>> {
        let reader = self.reader;
        let Some(found) = reader.services().named(&to.namespace, &to.service) else {
            return Some(Vec::new());
        };
        let service = found.get()?;
        let port = service.port(number, protocol).or_else(|| service.ports.iter().find(|port| port.port == number));
        let Some(port) = port else { return Some(Vec::new()) };
        let family = family.unwrap_or(service.family_choice());
        let target = |pod: &'a Arc<Object<Pod>>| {
            let direct = targets::at_target_port(pod, port, family)?;
            let target = if is_overlay {
                targets::node_target(targets::nodes_of(reader, &[pod]).pop()?, &found.meta, port, family)?
            } else {
                direct
            };
            Some((target, &*pod.meta))
        };
        Some(targets::serving_pods(reader, &to.namespace, service).into_iter().filter_map(target).collect())
    }

    fn stateful_pods(&mut self, to: &Destination) -> Option<&Ordinals<'a>> {
        let reader = self.reader;
        let read = || {
            let sets = reader.stateful_sets().in_namespace(&to.namespace);
            let Some(set) = sets.iter().find_map(|set| set.get().filter(|set| set.service_name == to.service)) else {
                let is_unreadable = sets.iter().any(|set| set.get().is_none());
                return (!is_unreadable).then(Ordinals::new);
            };
            let labels = Arc::new(set.selector.match_labels.clone().unwrap_or_default());
            let mut pods = reader.pods().select(&to.namespace, &labels);
            pods.retain(|pod| targets::is_serving(pod) && selects(&set.selector, &pod.meta.labels) == Ok(true));
            Some(
                pods.into_iter()
                    .filter_map(|pod| Some((pod.meta.name().rsplit_once('-')?.1.parse().ok()?, pod)))
                    .collect(),
            )
        };
        self.sets.entry((to.namespace.to_owned(), to.service.to_owned())).or_insert_with(read).as_ref()
    }

    fn of_app(&self, to: &Destination, number: u16, protocol: Protocol, is_overlay: bool) -> Option<Found<'a>> {
        let reader = self.reader;
        let tables = reader.part(&TABLES);
        let Some(service) = reader.noting(&tables.app_services).named(&to.namespace, &to.service) else {
            return Some(Vec::new());
        };
        let service = service.get()?;
        if service.selector.is_empty() {
            return Some(Vec::new());
        }
        let Some(port) = service.ports.iter().find(|port| port.serviceport == number) else { return Some(Vec::new()) };
        let mut found = Vec::new();
        for node in reader.noting(&tables.app_nodes).select(&to.namespace, &service.selector) {
            // One that cannot be read is left out, so that it hurts only itself.
            if let Some((ip, port)) = node.get().and_then(|node| app_address(node, port, is_overlay)) {
                found.push((Arc::new(Target::Host { ip: ip.to_string().into(), port, protocol }), &*node.meta));
            }
        }
        Some(found)
    }
}

fn app_address(node: &AppNode, of_service: &AppPort, is_overlay: bool) -> Option<(IpAddr, u16)> {
    let own = node.ports.iter().find(|port| port.name == of_service.name)?;
    let (ip, port) = if is_overlay {
        (&node.proxy_ip, of_service.proxyport)
    } else if own.proxyport != 0 {
        (&node.proxy_ip, own.proxyport)
    } else {
        (&node.node_ip, own.nodeport)
    };
    if port == 0 {
        return None;
    }
    Some((ip.parse().ok()?, port))
}

struct Weighed {
    target: Arc<Target>,
    weight: i64,
    is_ready: bool,
}

/// The first selector that matches gives the weight.
fn weigh(found: Found, weights: &[Weight]) -> Vec<Weighed> {
    let weighed = |(target, meta): (_, &Meta)| {
        let matching = weights.iter().find(|weight| meta.has_labels(&weight.label_selector));
        Weighed { target, weight: matching.map_or(DEFAULT_WEIGHT, |it| it.weight), is_ready: !meta.terminating }
    };
    found.into_iter().map(weighed).collect()
}

/// For a driver without weights, which would give a canary or a drained pod an equal share.
fn heaviest_of(mut all: Vec<Weighed>) -> Vec<Weighed> {
    all.retain(|it| it.weight > 0);
    let heaviest = all.iter().max_by_key(|it| (it.is_ready, it.weight)).map_or(0, |it| it.weight);
    all.retain(|it| it.weight >= heaviest);
    all
}

/// A shared target takes the weight of its heaviest pod. The `implied` weight needs no parameter.
fn specs_of(mut all: Vec<Weighed>, implied: Option<i64>) -> BackendSpecs {
    all.sort_by_key(|it| (it.is_ready, it.weight));
    let mut backends = BackendSpecs::new();
    for Weighed { target, weight, is_ready } in all {
        let parameters = (Some(weight) != implied).then(|| (WEIGHT_PARAMETER.to_owned(), weight.to_string()));
        let parameters = Arc::new(parameters.into_iter().collect());
        backends.insert(target, BackendSpec { parameters, terminating: !is_ready, ..BackendSpec::default() });
    }
    backends
}
