//! No port has two owners, and none passes to another before its cooldown has ended.

use std::collections::BTreeMap;

use super::Change;
use crate::support::*;
use crate::whole::moves::COOLDOWN;
use crate::whole::observation::*;

pub fn check(Change { before, after, .. }: &Change) -> Result<()> {
    let collisions = &after.balancers.collisions;
    ensure!(collisions.is_empty(), "a second listener was asked for on {collisions:?}");

    let mut owners = BTreeMap::new();
    for port in after.ports() {
        if let Some(other) = owners.insert(port.socket.clone(), port.claim) {
            anyhow::bail!("{} and {} both show {}", name(other), name(port.claim), port.socket);
        }
    }

    for Port { claim: old_owner, socket, .. } in before.ports() {
        let Some(new_owner) = owners.get(&socket).filter(|new_owner| name(new_owner) != name(old_owner)) else {
            continue;
        };
        let Some((predecessor, closed_for)) = &after.balancers.listeners[&socket].predecessor else { continue };
        let followed_at_once = *predecessor == before.balancers.listeners[&socket].record_id;
        if followed_at_once && !may_skip_cooldown(new_owner, after) {
            ensure!(
                *closed_for >= COOLDOWN,
                "{} got {socket} {closed_for:?} after {}",
                name(new_owner),
                name(old_owner)
            );
        }
    }
    Ok(())
}

/// All claims here are in one namespace, so naming the address is enough.
fn may_skip_cooldown(claim: &Value, now: &Observation) -> bool {
    now.target_of(claim).is_some_and(|target| target["metadata"]["annotations"]["berth.dev/address"].is_string())
}
