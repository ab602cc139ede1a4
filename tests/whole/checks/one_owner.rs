//! No port has two owners, and none passes to another before its cooldown has ended.

use std::collections::BTreeMap;

use super::inputs::Change;
use crate::outside::*;
use crate::script::objects::COOLDOWN;
use crate::support::*;

pub fn check(Change { before, after, named_address, .. }: &Change) -> Result<()> {
    let collisions = &after.balancers.collisions;
    ensure!(collisions.is_empty(), "a second listener was asked for on {collisions:?}");

    let mut by_socket = BTreeMap::new();
    for port in after.ports() {
        let owner = port.owner.clone();
        if let Some(other) = by_socket.insert(port.socket.clone(), port) {
            anyhow::bail!("{} and {owner} both have {}", other.owner, other.socket);
        }
    }

    for Port { owner: old_owner, socket, .. } in before.ports() {
        let Some(new) = by_socket.get(&socket).filter(|new| new.owner != old_owner) else { continue };
        // Berth hears only later that a driver has given an address to another balancer.
        if after.balancers.changed_addresses.contains(&socket.address) {
            continue;
        }
        let [old_listener, new_listener] = [before, after].map(|then| then.balancers.listeners.get(&socket));
        let Some((predecessor, closed_for)) = new_listener.and_then(|it| it.predecessor.as_ref()) else { continue };
        let followed_at_once = old_listener.is_some_and(|old| old.record_id == *predecessor);
        // All claims here are in one namespace, so naming the address is enough to skip the cooldown.
        if followed_at_once && !named_address.contains(&new.owner) {
            ensure!(*closed_for >= COOLDOWN, "{} got {socket} {closed_for:?} after {old_owner}", new.owner);
        }
    }
    Ok(())
}
