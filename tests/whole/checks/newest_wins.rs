//! After the cluster has gone back, the log stands: whoever asks for the same in both has the ports that it had last.

use super::who_may_connect::annotated;
use crate::outside::*;
use crate::support::*;

pub fn check(snapshot: &Observation, last: &Observation, now: &Observation) -> Result<()> {
    let is_drained = |copy: &Value| copy["spec"]["drain"] == true;
    let ports_now = now.ports();
    let ports = last.ports();
    for port in ports.iter().filter(|port| port.is_ready && port.is_constant) {
        let asked_then = snapshot.claims.iter().chain(&snapshot.gateways).find(|it| name(it) == name(port.object));
        let asks_the_same = asked_then.is_some_and(|then| then["spec"] == port.object["spec"] && is_ready(then));
        // On the `service` driver, other source ranges may need another balancer.
        let [list_then, list] = [snapshot, last].map(|at| at.target_of(port.object).and_then(annotated));
        let asks_the_same = asks_the_same && list_then == list;
        let mut places = ports.iter().filter(|other| other.owner == port.owner);
        let is_moving = places.any(|it| {
            snapshot.copies.iter().chain(&last.copies).any(|copy| name(copy) == it.balancer && is_drained(copy))
        });
        // The restore may take away what kept it from the place that its owner has asked for.
        let waits_to_move =
            ["Moved", "berth.dev/Moved"].iter().any(|kind| condition(port.object, kind)["status"] == "False");
        if asks_the_same && !is_moving && !waits_to_move && condition(port.object, "Ready")["reason"] == "Serving" {
            // A Service that went with the restore is made again, and its provider gives it another address.
            let is_same = |it: &Port| it.balancer == port.balancer && it.socket.port == port.socket.port;
            let has_it = ports_now.iter().any(|it| it.owner == port.owner && is_same(it));
            ensure!(has_it, "{} has lost {}", port.owner, port.socket);
        }
    }
    Ok(())
}
