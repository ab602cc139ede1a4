//! A port stays where it is, unless its balancer is drained or its owner asks for another.

use super::inputs::Change;
use crate::support::*;

pub fn check(change: &Change) -> Result<()> {
    let new_ports = change.after.ports();
    for old in change.undisturbed_ports() {
        // By the balancer, since a driver can change its address.
        let own = new_ports.iter().filter(|port| port.owner == old.owner && port.is_constant);
        let now: Vec<_> = own.map(|port| (port.balancer, port.socket.port)).collect();
        let before = (old.balancer, old.socket.port);
        ensure!(now.contains(&before), "{} had {before:?}, and now has {now:?}", old.owner);
    }
    Ok(())
}
