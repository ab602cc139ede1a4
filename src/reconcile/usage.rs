use std::sync::Arc;

use berth_actors::model::{Balancer, Pool};

use crate::api::BalancerPoolStatus;
use crate::history::Usage;

/// The counts of a pool's status.
pub fn usage(pool: &Pool, balancers: &[Arc<Balancer>]) -> BalancerPoolStatus {
    let usage = Usage::of(pool, balancers.iter().map(|balancer| &**balancer));
    BalancerPoolStatus {
        provider: None,
        balancers: balancers.len() as u32,
        used: usage.used,
        capacity: usage.capacity,
        cooling: usage.cooling,
        claims: pool.claims.values().filter(|claim| claim.reservation.is_some()).count() as u32,
        waiting: pool.claims.values().filter(|claim| claim.waiting.is_some()).count() as u32,
        conditions: Vec::new(),
    }
}
