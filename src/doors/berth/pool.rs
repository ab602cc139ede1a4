//! `BalancerPool` and `Balancer` objects.

use berth_actors::model::balancer::Controls;
use berth_actors::model::{Name, ObjectRef, Seen};
use berth_actors::{Desired, DesiredPool};

use super::existing;
use crate::capabilities::instance::outage;
use crate::doors::pool::check;
use crate::doors::reserved_ports;
use crate::reconcile::sources::Reader;

pub(super) fn wish(reader: &Reader, object: &ObjectRef, seen: Seen) -> Desired {
    let wish = reader.pools().get(object).map(|pool| match check(reader, pool).cloned() {
        Ok(mut spec) => {
            existing::refuse_taken(reader, &pool.meta, &mut spec);
            reserved_ports::wish(reader, pool, spec)
        }
        Err(_) => DesiredPool::Frozen,
    });
    Desired::Pool(Name::from(object.name()), wish, seen)
}

pub(super) fn orders(reader: &Reader, object: &ObjectRef, seen: Seen) -> Option<Desired> {
    let balancer = reader.balancers().get(object)?;
    let spec = &balancer.get()?.spec;
    let (remove, abandon) = (balancer.meta.terminating, spec.abandon.iter().cloned().collect());
    let is_out_of_service = reader.recorded_balancer(object.name()).is_some_and(|recorded| outage(&recorded).is_some());
    let orders =
        Controls { unschedulable: spec.unschedulable || is_out_of_service, drain: spec.drain, remove, abandon };
    Some(Desired::Controls(Name::from(object.name()), orders, seen))
}
