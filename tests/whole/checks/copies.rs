//! The `Balancer` objects list exactly the balancers and listeners that exist, so none is leaked or missing.

use std::collections::BTreeSet;

use super::bad_objects::has_mistake;
use super::who_may_connect::is_unenforceable;
use crate::outside::*;
use crate::support::*;

pub fn check(now: &Observation) -> Result<()> {
    let ports = now.ports();
    let mut shown: BTreeSet<_> = ports.iter().map(|port| port.socket.clone()).collect();
    let mut addresses = BTreeSet::new();
    let mut granted = BTreeSet::new();
    let mut undecided = BTreeSet::new();
    for copy in &now.copies {
        let address = &copy["status"]["address"];
        addresses.insert(address.as_str().with_context(|| format!("{} has no address", name(copy)))?);
        for grant in items(&copy["status"]["grants"]) {
            let socket = Socket::new(address, &grant["externalPort"], &grant["protocol"]);
            // A mistake can stop a move halfway, before the owner is shown its new port.
            if ports.iter().any(|port| grant["claim"] == port.owner && !port.is_ready) {
                shown.insert(socket.clone());
            }
            if is_stopped_before_opening(now, grant) || is_unenforceable(now, grant["claim"].as_str().unwrap()) {
                undecided.extend([socket.clone(), Socket::placeholder(address)]);
            }
            granted.insert(socket);
        }
    }
    let existing: BTreeSet<_> = now.balancers.addresses.values().map(String::as_str).collect();
    ensure!(addresses == existing, "the copies have {addresses:?}, and the drivers {existing:?}");

    let open = now.balancers.own_sockets();
    for (what, sockets) in [("the copies", granted), ("the owners", shown)] {
        let differing = open.symmetric_difference(&sockets).filter(|socket| !undecided.contains(socket));
        let differing: Vec<_> = differing.map(Socket::to_string).collect();
        ensure!(differing.is_empty(), "{what} and the drivers differ on {differing:?}");
    }
    Ok(())
}

/// Such a port is kept for its owner, and need not be open until the mistake is mended. It is the owner's first, or
/// it waits for the same number in another pool.
fn is_stopped_before_opening(now: &Observation, grant: &Value) -> bool {
    let claim = now.claims.iter().find(|claim| grant["claim"] == owner_of(claim) && has_mistake(claim));
    let awaits_other_pool = grant["placement"]["pools"].is_array() && grant["serving"].is_null();
    claim.is_some_and(|claim| awaits_other_pool || items(&claim["status"]["endpoints"]).next().is_none())
}
