//! A Service's `sessionAffinity: ClientIP`, which for a listener is the scheduler `ip_hash`.

use berth_actors::model::{DesiredPort, ObjectRef, Scheduler, Settings};

use super::claim::Intent;
use crate::api::{BalancerPoolSpec, Mode};
use crate::reconcile::report::Report;
use crate::reconcile::sources::Reader;

/// Sets the scheduler of a sticky Service's ports, unless the claim or the pool has chosen one.
pub(super) fn apply(reader: &Reader, pool: &BalancerPoolSpec, target: &ObjectRef, asks: &mut [DesiredPort]) {
    let service = reader.services().get(target).and_then(|service| service.get());
    if pool.mode == Mode::Direct && service.is_some_and(|service| service.is_sticky()) {
        for ask in asks {
            ask.settings.scheduler.get_or_insert(Scheduler::IpHash);
        }
    }
}

/// Whether another scheduler was chosen, or the driver lacks this one.
pub(super) fn is_lost(intent: &Intent, report: &Report) -> bool {
    let Ok(request) = &intent.request else { return false };
    let is_overruled = request.ports.iter().any(|ask| !ask.settings.is_sticky());
    let mut listeners = report.balancers.iter().flat_map(|balancer| balancer.listeners_of(&request.owner.claim));
    is_overruled || listeners.any(|(_, held)| held.grant.unenforced.iter().any(|name| name == Settings::SCHEDULER))
}
