//! How long a moving claim keeps its old ports. In a drain, a pod keeps its own for as long as it may have players.

use std::slice;
use std::sync::Arc;

use berth_actors::model::balancer::{Decision, Grant};
use berth_actors::model::{Balancer, Name, Request};

use crate::cluster::{GAME_SERVERS, Meta, PODS};
use crate::doors::berth::agones;
use crate::doors::berth::desired::DesiredPortClaim;
use crate::reconcile::moves;
use crate::reconcile::report::Report;
use crate::reconcile::status::Writer;

/// Lets the claim's move finish when its time has come. Each wait here ends with a change that runs the job again.
pub(super) fn announce(writer: &mut Writer<'_>, desired: &DesiredPortClaim, report: &Report) {
    let drained: Vec<&Balancer> =
        moves::old_places(report).map(|old| &**old).filter(|old| is_left_for_drain(old, desired, report)).collect();
    if desired.target.kind() != PODS.id || drained.is_empty() {
        return moves::announce(writer, slice::from_ref(report));
    }
    moves::tell_owner(writer, report);
    if may_close_pods_ports(writer, desired, report, &drained) {
        moves::announce_now(writer, report);
    }
}

/// Whether the old place still gives all that its owner asks. Then only a drain can have begun the move, even if
/// that has been cancelled since.
fn is_left_for_drain(old: &Balancer, desired: &DesiredPortClaim, report: &Report) -> bool {
    let is_in_same_pool = moves::successors(report, old).iter().any(|new| new.spec.pool() == old.spec.pool());
    let is_granted = old.reservations.get(&report.claim).is_some_and(|it| it.decision == Decision::Granted);
    let names_address =
        |(pool, request): (Name, Arc<Request>)| old.spec.is_in(&pool) && request.placement.address.is_some();
    is_in_same_pool && (old.controls.drain || is_granted && !desired.requests().into_iter().any(names_address))
}

fn may_close_pods_ports(
    writer: &mut Writer<'_>,
    desired: &DesiredPortClaim,
    report: &Report,
    drained: &[&Balancer],
) -> bool {
    let Some(pod) = writer.env.shared.read(|reader| reader.pods().get(&desired.target).cloned()) else { return true };
    let has_ended = pod.get().is_some_and(|pod| pod.has_ended);
    if has_ended || is_replacement(&pod.meta, report, drained) {
        return true;
    }
    let has_started = pod.get().is_none_or(|pod| pod.ip.is_some());
    if pod.meta.terminating || has_started && moves::given_grace(writer, report).is_none() {
        return false;
    }
    moves::is_grace_over(writer, slice::from_ref(report)) && !may_have_match(writer, &pod.meta, drained)
}

/// Whether the pod came only after its new ports had opened, and so never had the old ones alone.
fn is_replacement(pod: &Meta, report: &Report, drained: &[&Balancer]) -> bool {
    let claim = &report.claim;
    let is_pods = |grant: &Grant| grant.owner.uid == *pod.uid;
    let came_later = |grant: &Grant| match grant.serving {
        None => false,
        // A grant begins anew with each owner.
        Some(since) if *claim == pod.object => !is_pods(grant) || since == grant.granted,
        Some(since) => since < pod.created,
    };
    let mut old = drained.iter().flat_map(|old| old.listeners_of(claim));
    let mut new = drained.iter().flat_map(|old| moves::successors(report, old)).flat_map(|new| new.listeners_of(claim));
    !old.any(|(_, listener)| is_pods(&listener.grant)) && new.all(|(_, listener)| came_later(&listener.grant))
}

fn may_have_match(writer: &Writer<'_>, pod: &Meta, drained: &[&Balancer]) -> bool {
    if !agones::is_owned_by_game_server(pod) {
        return false;
    }
    writer.follow(&GAME_SERVERS.object(pod.namespace(), pod.name()));
    let server = writer.env.shared.read(|reader| agones::game_server_of(reader, &pod.object).cloned());
    server.is_some_and(|server| drained.iter().any(|old| agones::may_use(&server, &old.name)))
}
