//! A port that nobody disturbed is never closed, and never loses a pod that nobody disturbed, even for a moment.
//!
//! Berth would do either if it took a list that is late for one that is empty.

use super::inputs::Change;
use crate::outside::*;
use crate::support::*;

pub fn check(change: &Change) -> Result<()> {
    let Change { before, after, withdrawn, .. } = change;
    for port in change.undisturbed_ports() {
        let Some(listener) = before.balancers.listeners.get(&port.socket) else { continue };
        let was_removed = |backend: Option<String>| {
            after.balancers.removals.contains(&Removal { record_id: listener.record_id.clone(), backend })
        };
        ensure!(!was_removed(None), "{} of {} was closed", port.socket, port.owner);

        let Some(target) = port.target.map(name) else { continue };
        let pool = named(&before.copies, port.balancer).and_then(|copy| copy["status"]["pool"].as_str());
        if [target, name(port.object)].into_iter().chain(pool).any(|name| withdrawn.contains(name)) {
            continue;
        }
        for pod in before.ready_pods(target) {
            let backend = format!("{}:{}", pod["status"]["podIP"].as_str().unwrap(), port.target_port);
            let is_steady = !withdrawn.contains(name(pod)) && !is_terminating(pod);
            ensure!(!is_steady || !was_removed(Some(backend)), "{} was taken off {}", name(pod), port.socket);
        }
    }
    Ok(())
}
