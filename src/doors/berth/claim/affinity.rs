//! A Service's `sessionAffinity: ClientIP`, which for a listener is the scheduler `ip_hash`.

use berth_actors::model::{DesiredPort, ObjectRef, Scheduler};

use crate::api::{BalancerPoolSpec, Mode};
use crate::reconcile::objects::Reader;

/// Sets the scheduler of a sticky Service's ports, unless the claim or the pool has chosen one.
pub(super) fn apply(reader: &Reader, pool: &BalancerPoolSpec, target: &ObjectRef, ports: &mut [DesiredPort]) {
    let service = reader.services().get(target).and_then(|service| service.get());
    if pool.mode == Mode::Direct && service.is_some_and(|service| service.is_sticky()) {
        for port in ports {
            port.settings.scheduler.get_or_insert(Scheduler::IpHash);
        }
    }
}
