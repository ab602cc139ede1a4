use std::sync::Arc;

use berth_actors::model::balancer::Origin;
use berth_actors::model::{Balancer, Pool};

use crate::api::BalancerPoolStatus;

/// The counts of a pool's status.
pub fn usage(pool: &Pool, balancers: &[Arc<Balancer>]) -> BalancerPoolStatus {
    let created = pool.members.values().filter(|member| matches!(member.origin, Origin::Created { .. })).count() as u64;
    let creatable = u64::from(pool.spec.create_max.unwrap_or(0)).saturating_sub(created);
    let used = balancers.iter().map(|balancer| balancer.sockets().len() as u32).sum();
    let free: u64 =
        balancers.iter().filter(|balancer| balancer.is_schedulable()).map(|b| u64::from(b.free_slots())).sum();
    BalancerPoolStatus {
        balancers: balancers.len() as u32,
        used,
        capacity: u64::from(used) + free + creatable * u64::from(pool.spec.rules.max_listeners),
        claims: pool.claims.values().filter(|claim| claim.seat.is_some()).count() as u32,
        waiting: pool.claims.values().filter(|claim| claim.waiting.is_some()).count() as u32,
        conditions: Vec::new(),
    }
}
