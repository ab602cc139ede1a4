//! A packet reaches only the owner's ready pods. On a port that is said to work it can reach each of them, from
//! exactly the clients that the pool and the claim admit.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::outside::*;
use crate::support::*;

/// One that every range admits, one that only a pool's does, and one that none does.
const CLIENTS: [[u8; 4]; 3] = [[198, 51, 100, 1], [198, 51, 100, 200], [198, 18, 0, 1]];

pub fn check(now: &Observation) -> Result<()> {
    for port in now.ports() {
        let own = ready_backends(now, &port);
        for client in CLIENTS.map(IpAddr::from) {
            let reached = now.balancers.listeners.get(&port.socket).and_then(|listener| listener.deliver(client));
            let is_right = if port.is_ready {
                reached == is_admitted(now, &port, client).then_some(&own)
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

fn is_admitted(now: &Observation, port: &Port, client: IpAddr) -> bool {
    let copy = named(&now.copies, port.balancer);
    let pool = copy.and_then(|copy| named(&now.pools, copy["status"]["pool"].as_str()?));
    pool.into_iter().chain([port.object]).all(|object| {
        let ranges = &object["spec"]["listener"]["sourceRanges"];
        let admits = |range: &Value| range.as_str().unwrap().parse::<IpNet>().unwrap().contains(&client);
        ranges.is_null() || items(ranges).any(admits)
    })
}
