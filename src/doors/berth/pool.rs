//! `BalancerPool` and `Balancer` objects.

use berth_actors::model::balancer::Controls;
use berth_actors::model::{Name, ObjectRef, Seen};
use berth_actors::{Desired, DesiredPool};

use super::existing;
use crate::doors::pool::{check, check_restored_balancers, judge_ranges};
use crate::doors::reserved_ports;
use crate::reconcile::objects::Reader;

pub(super) fn desired(reader: &Reader, object: &ObjectRef, seen: Seen) -> Desired {
    let desired = reader.pools().get(object).map(|pool| {
        match check_restored_balancers(reader, &pool.meta).and(check(reader, pool)).cloned() {
            Ok(mut spec) => {
                existing::refuse_taken(reader, &pool.meta, &mut spec);
                pool.get().iter().for_each(|pool| judge_ranges(reader, &pool.spec, &mut spec));
                reserved_ports::desired(reader, pool, spec)
            }
            Err(_) => match pool.get().map(|pool| pool.spec.listener.ranges().readable) {
                Some(ranges) if !ranges.admit_everyone() => DesiredPool::Narrowed(ranges),
                _ => DesiredPool::Frozen,
            },
        }
    });
    Desired::Pool(Name::from(object.name()), desired, seen)
}

pub(super) fn controls(reader: &Reader, object: &ObjectRef, seen: Seen) -> Option<Desired> {
    let balancer = reader.balancers().get(object)?;
    let spec = &balancer.get()?.spec;
    let controls = Controls {
        unschedulable: spec.unschedulable,
        drain: spec.drain,
        remove: balancer.meta.terminating,
        abandon: spec.abandon.iter().cloned().collect(),
    };
    Some(Desired::Controls(Name::from(object.name()), controls, seen))
}
