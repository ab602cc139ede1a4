//! The targets that a pool's balancers send a Service's traffic to.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::family_choice;
use crate::api::BalancerPoolSpec;
use crate::cluster::{FamilyChoice, Meta, Service, ServicePort};
use crate::reconcile::objects::targets::Found;
use crate::reconcile::objects::{Reader, selectorless, targets};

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
    pub fn behind(&self, meta: &Meta, service: &Service, port: &ServicePort, most: usize) -> Option<Vec<Found>> {
        let reader = self.reader;
        let family = self.family.unwrap_or(service.family_choice());
        if service.selector.is_empty() {
            return self.listed(meta, service, port, family);
        }
        let pods = || targets::serving_pods(reader, meta.namespace(), service);
        if self.to_node_ports {
            let hosts = || {
                pods()
                    .into_iter()
                    .filter_map(|pod| Some((pod.get()?.node.as_deref()?, targets::is_terminating(pod, service))))
            };
            return Some(self.node_ports(meta, port, family, service.is_local().then(|| hosts().collect())));
        }
        let mut pods = pods();
        if pods.len() > most {
            pods.select_nth_unstable_by_key(most, |pod| (pod.meta.terminating, pod.meta.object.clone()));
            pods.truncate(most);
        }
        let found =
            |pod: &&Arc<_>| Some((targets::at_target_port(pod, port, family)?, targets::is_terminating(pod, service)));
        Some(pods.iter().filter_map(found).collect())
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
