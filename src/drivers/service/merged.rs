//! For a provider that keeps one backend for each address: one slice names all the ports that lead there.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::observed::Found;
use super::port::Port;
use super::slices::{self, Endpoints};

/// Leaves each endpoint with one of its ports, and has it name the others.
pub(super) fn merge(found: &Found, cluster_ip: Option<IpAddr>, desired: &mut BTreeMap<Port, Endpoints>) {
    let mut sharers = BTreeMap::<_, Vec<Port>>::new();
    for (port, endpoints) in desired.iter() {
        // A dead end has to be in its port's own slice.
        for socket in endpoints.keys().filter(|socket| Some(socket.ip()) != cluster_ip) {
            sharers.entry((*socket, port.protocol)).or_default().push(*port);
        }
    }
    for ((socket, _), mut ports) in sharers.into_iter().filter(|(_, ports)| ports.len() > 1) {
        // It stays where it is, since the provider would drop it when it leaves a slice.
        let has_it = |port: &Port| found.slices.get(port).is_some_and(|it| slices::listed(it).contains_key(&socket));
        let holder = ports.remove(ports.iter().position(has_it).unwrap_or(0));
        for port in &ports {
            desired.entry(*port).or_default().remove(&socket);
        }
        if let Some(endpoint) = desired.entry(holder).or_default().get_mut(&socket) {
            endpoint.other_ports = ports;
        }
    }
}

/// The endpoints that lead from `port`, whichever port's slice has them.
pub(super) fn listed(found: &Found, port: Port) -> Endpoints {
    let name = port.name();
    let all = found.slices.values().flatten();
    let naming = all.filter(|slice| slice.get().is_some_and(|slice| slice.ports.iter().any(|it| it.name == name)));
    slices::listed(&naming.cloned().collect::<Vec<_>>())
}
