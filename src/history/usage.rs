//! How full a pool is. Its status, the metrics, the commands and the console all show this.

use berth_actors::model::{Balancer, Pool};

pub(crate) struct Usage {
    /// The listener slots in use.
    pub used: u32,
    /// Those, and all that a new claim could get. A cordoned balancer's free slots are not among them.
    pub capacity: u64,
    /// How many more balancers the pool may create.
    pub creatable: u32,
}

impl Usage {
    pub fn of<'a>(pool: &Pool, balancers: impl IntoIterator<Item = &'a Balancer>) -> Self {
        let created = pool.balancers.values().filter(|listed| listed.origin.record_id().is_some()).count();
        let creatable = pool.spec.create_max.unwrap_or(0).saturating_sub(created as u32);
        let mut used = 0;
        let mut free = u64::from(creatable) * u64::from(pool.spec.rules.max_listeners);
        for balancer in balancers {
            used += balancer.sockets().len() as u32;
            if balancer.is_schedulable() {
                free += u64::from(balancer.free_slots());
            }
        }
        Self { used, capacity: u64::from(used) + free, creatable }
    }
}
