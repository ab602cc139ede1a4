//! A packet reaches only the owner's ready pods. On a port that is said to work it can reach each of them, from
//! exactly the clients that the pool and the claim admit.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::who_may_connect::{CLIENTS, is_admitted};
use crate::outside::*;
use crate::support::*;

pub fn check(now: &Observation) -> Result<()> {
    for port in now.ports() {
        let own = ready_backends(now, &port);
        for client in CLIENTS.map(IpAddr::from) {
            let reached = now.balancers.listeners.get(&port.socket).and_then(|listener| listener.deliver(client));
            let is_right = if port.is_ready {
                let copy = named(&now.copies, port.balancer).context("its balancer has no object")?;
                reached == is_admitted(now, &port.owner, copy, client).then_some(&own)
            } else {
                reached.is_none_or(|reached| reached.is_subset(&own))
            };
            ensure!(is_right, "{client} reaches {reached:?} at {}, and {} has {own:?}", port.socket, port.owner);
        }
    }
    Ok(())
}

/// A terminating pod counts only while no other is ready.
fn ready_backends(now: &Observation, port: &Port) -> BTreeSet<String> {
    let mut pods = port.target.map(|target| now.ready_pods(name(target))).unwrap_or_default();
    if !pods.iter().all(|pod| is_terminating(pod)) {
        pods.retain(|pod| !is_terminating(pod));
    }
    pods.iter().map(|pod| format!("{}:{}", pod["status"]["podIP"].as_str().unwrap(), port.target_port)).collect()
}
