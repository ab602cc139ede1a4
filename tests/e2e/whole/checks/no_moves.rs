//! A port stays where it is, unless its balancer is drained or its owner asks for another.

use super::Change;
use crate::support::*;
use crate::whole::observation::*;

pub fn check(Change { before, after, freed, drained }: &Change) -> Result<()> {
    let old_ports = before.ports();
    let new_ports = after.ports();
    // Edits add and remove the other ports.
    for old in old_ports.iter().filter(|port| port.target_port == 8000 && port.socket.protocol == "TCP") {
        let claim = name(old.claim);
        // A claim that waited may have been waiting to move.
        let had_its_place = is_ready(old.claim) && condition(old.claim, "Moved").is_null();
        if had_its_place && !freed.contains(claim) && !drained.contains(&old.balancer) {
            let now: Vec<_> = new_ports.iter().filter(|port| name(port.claim) == claim).map(|it| &it.socket).collect();
            ensure!(now.contains(&&old.socket), "{claim} had {}, and now has {now:?}", old.socket);
        }
    }
    Ok(())
}
