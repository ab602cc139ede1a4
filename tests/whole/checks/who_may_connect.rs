//! No backend gets a packet from a client whom the port's owner or its pool excludes, whatever else is wrong.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::outside::*;
use crate::script::objects::{LAX_POOL, SERVICE_POOL};
use crate::support::*;

/// One that every range admits, one that only a pool's does, and one that none does.
pub const CLIENTS: [[u8; 4]; 3] = [[198, 51, 100, 1], [198, 51, 100, 200], [198, 18, 0, 1]];

/// It goes by the grants, so that a port counts even if its owner was never shown it.
pub fn check(now: &Observation) -> Result<()> {
    for copy in &now.copies {
        for (socket, owner) in grants_of(copy) {
            let Some(listener) = now.balancers.listeners.get(&socket) else { continue };
            for client in CLIENTS.map(IpAddr::from) {
                let gets_through = listener.deliver(client).is_some_and(|backends| !backends.is_empty());
                ensure!(
                    !gets_through || is_admitted(now, &owner, copy, client),
                    "{client} reaches {owner} at {socket}"
                );
            }
        }
    }
    Ok(())
}

pub fn is_admitted(now: &Observation, owner: &str, copy: &Value, client: IpAddr) -> bool {
    let pool = copy["status"]["pool"].as_str().and_then(|pool| named(&now.pools, pool));
    let mut lists = pool.and_then(listed).into_iter().chain(own_lists(now, owner));
    lists.all(|list| list.iter().any(|range| range.contains(&client)))
}

/// Whether the owner has a grant whose driver cannot keep out all that it should.
pub fn is_unenforceable(now: &Observation, owner: &str) -> bool {
    let its_copies = now.copies.iter().filter(|copy| grants_of(copy).any(|(_, holder)| holder == owner));
    its_copies.into_iter().any(|copy| {
        let pool = copy["status"]["pool"].as_str().unwrap_or_default();
        let of_claims = copy["status"]["sourceRanges"].as_str().map(parsed);
        let shared: Vec<_> = named(&now.pools, pool).and_then(listed).into_iter().chain(of_claims).collect();
        CLIENTS.map(IpAddr::from).into_iter().filter(|client| !is_admitted(now, owner, copy, *client)).any(|client| {
            let passes_the_service = shared.iter().all(|list| list.iter().any(|it| it.contains(&client)));
            pool == LAX_POOL || pool == SERVICE_POOL && passes_the_service
        })
    })
}

/// A generated `PortClaim` only repeats its target's list, and does not follow it while the target has a mistake.
fn own_lists(now: &Observation, owner: &str) -> Vec<Vec<IpNet>> {
    let Some(claim) = now.claims.iter().find(|claim| owner_of(claim) == owner) else { return Vec::new() };
    let of_target = now.target_of(claim).and_then(annotated);
    let written = if owner.starts_with("portclaim/") { listed(claim) } else { None };
    of_target.into_iter().chain(written).collect()
}

pub fn annotated(target: &Value) -> Option<Vec<IpNet>> {
    target["metadata"]["annotations"]["berth.dev/source-ranges"].as_str().map(parsed)
}

fn parsed(list: &str) -> Vec<IpNet> {
    list.split(',').filter_map(|range| range.parse().ok()).collect()
}

pub fn listed(object: &Value) -> Option<Vec<IpNet>> {
    let ranges = object["spec"]["listener"]["sourceRanges"].as_array()?;
    Some(ranges.iter().map(|range| range.as_str().unwrap().parse().unwrap()).collect())
}
