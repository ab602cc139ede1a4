//! The ports that are in use at a node's address.

use std::collections::BTreeSet;
use std::net::IpAddr;

use berth_actors::model::Balancer;

use crate::api::{GENERATED_LABEL, Provider, ServiceSpec};
use crate::cluster::{NODE_PORTS, NODES_OWN_PORTS, Pod, every_node};
use crate::reconcile::objects::Reader;

/// At a balancer's address, kube-proxy takes the traffic of each of its ports from whatever else is there.
pub(super) fn taken_from_service_driver(reader: &Reader, pool: &str, driver: &ServiceSpec) -> BTreeSet<u16> {
    let mut addresses = addresses_of(reader, pool, driver);
    addresses.retain(|address| reader.nodes().at(*address).next().is_some());
    if addresses.is_empty() {
        return BTreeSet::new();
    }
    let mut taken: BTreeSet<u16> = NODES_OWN_PORTS.into_iter().flatten().chain(NODE_PORTS).collect();
    taken.extend(unusual_node_ports(reader));
    for address in addresses {
        taken.extend(pods_with_host_ports(reader, address).into_iter().flat_map(Pod::host_ports));
    }
    taken
}

/// A host port is a NAT rule, which takes the traffic from a driver that has bound the port. A pod on
/// the node's own network binds its ports, so such a driver sees those itself.
pub(super) fn hidden_from_webhook(reader: &Reader, host: IpAddr) -> impl Iterator<Item = u16> {
    pods_with_host_ports(reader, host).into_iter().filter(|pod| !pod.is_on_host_network).flat_map(Pod::host_ports)
}

/// A static balancer keeps an address that its pool no longer lists.
fn addresses_of(reader: &Reader, pool: &str, driver: &ServiceSpec) -> BTreeSet<IpAddr> {
    let mut addresses: BTreeSet<IpAddr> = driver.ips().collect();
    if driver.provider() == Provider::Static {
        let ip_of = |balancer: &Balancer| balancer.address.as_ref()?.parse().ok();
        let unlisted = reader.recorded_balancers(|balancer| {
            balancer.spec.is_in(pool) && ip_of(balancer).is_none_or(|ip| !addresses.contains(&ip))
        });
        addresses.extend(unlisted.iter().filter_map(|balancer| ip_of(balancer)));
    }
    addresses
}

fn pods_with_host_ports<'a>(reader: &Reader<'a>, address: IpAddr) -> Vec<&'a Pod> {
    let pods = reader.nodes().at(address).flat_map(|node| reader.pods().referring_to(&node.meta.object));
    pods.filter_map(|pod| pod.get()).collect()
}

/// Those of a cluster that has another range. Berth's own Services are left out, since reserving
/// their node ports would change which ports they declare, and so their node ports again.
fn unusual_node_ports(reader: &Reader) -> Vec<u16> {
    let services = reader.services().referring_to(&every_node());
    let others = services.filter(|service| !service.meta.labels.contains_key(GENERATED_LABEL));
    others
        .filter_map(|service| service.get())
        .flat_map(|service| &service.ports)
        .filter_map(|port| port.node_port)
        .collect()
}
