//! The targets that a pool's balancers send a Service's traffic to.

use std::collections::BTreeSet;

use berth_actors::model::{BackendSpecs, ObjectRef};

use super::family_choice;
use crate::api::BalancerPoolSpec;
use crate::cluster::{FamilyChoice, Meta, Service, ServicePort};
use crate::reconcile::objects::targets::Found;
use crate::reconcile::objects::{PodsBehind, Reader, selectorless, targets};

pub struct Finder<'a, 'r> {
    reader: &'r Reader<'a>,
    to_node_ports: bool,
    pub family: Option<FamilyChoice>,
    /// `None` if it is gone or cannot be read.
    pool: Option<&'r BalancerPoolSpec>,
}

impl<'a, 'r> Finder<'a, 'r> {
    pub fn new(reader: &'r Reader<'a>, pool: Option<&'r BalancerPoolSpec>, to_node_ports: bool) -> Self {
        Self { reader, to_node_ports, family: pool.and_then(family_choice), pool }
    }

    /// At most `most` pods. `None` if they cannot be known.
    ///
    /// `route` is the object that puts them behind a listener, if that is not the claim.
    pub fn behind(
        &self,
        (meta, service): (&Meta, &Service),
        port: &ServicePort,
        route: Option<&ObjectRef>,
        most: usize,
    ) -> Option<BackendSpecs> {
        let family = self.family.unwrap_or(service.family_choice());
        let found = if service.selector.is_empty() {
            self.listed(meta, service, port, family)?
        } else if self.to_node_ports {
            let hosts = || {
                targets::serving_pods(self.reader, meta.namespace(), service)
                    .into_iter()
                    .filter_map(|pod| Some((pod.get()?.node()?, targets::is_terminating(pod, service))))
            };
            self.node_ports(meta, port, family, service.is_local().then(|| hosts().collect()))
        } else {
            return Some(PodsBehind { meta, service, port, family, route }.backends(self.reader, most));
        };
        Some(targets::gather(found, route))
    }

    /// The backends of a Service without a selector.
    fn listed(&self, meta: &Meta, service: &Service, port: &ServicePort, family: FamilyChoice) -> Option<Vec<Found>> {
        if self.reader.slices().unavailable().is_some() {
            return None;
        }
        let mut endpoints = selectorless::endpoints(self.reader, meta, port, &self.pool?.external_networks().ok()?);
        if !self.to_node_ports {
            endpoints.narrow_to(family);
            return Some(endpoints.allowed.into_iter().map(|endpoint| endpoint.found).collect());
        } else if !endpoints.refused.is_empty() {
            // kube-proxy would pass traffic on to every endpoint, allowed or not.
            return Some(Vec::new());
        }
        let hosts = endpoints.allowed.iter().filter_map(|endpoint| Some((endpoint.node.as_deref()?, endpoint.found.1)));
        Some(self.node_ports(meta, port, family, service.is_local().then(|| hosts.collect())))
    }

    /// The node port on every node, or only on `hosts`, each of which may have only terminating pods.
    fn node_ports(
        &self,
        meta: &Meta,
        port: &ServicePort,
        family: FamilyChoice,
        hosts: Option<BTreeSet<(&str, bool)>>,
    ) -> Vec<Found> {
        let nodes = self.reader.nodes();
        let chosen: Vec<_> = match hosts {
            Some(hosts) => hosts
                .into_iter()
                .filter_map(|(name, is_terminating)| Some((nodes.named("", name)?, is_terminating)))
                .collect(),
            None => nodes.all().map(|node| (node, false)).collect(),
        };
        let open = chosen.into_iter().filter(|(node, _)| targets::takes_traffic(node));
        open.filter_map(|(node, is_terminating)| {
            Some((targets::node_target(node, meta, port, family)?, is_terminating))
        })
        .collect()
    }
}
