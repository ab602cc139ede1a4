//! How full a pool is. Its status, the metrics, the commands and the console all show this.

use berth_actors::model::{Balancer, Pool};

pub(crate) struct Usage {
    /// The listener slots in use.
    pub used: u32,
    /// Those, and all that a new claim could get now. That is no slot of a cordoned balancer, and none for which
    /// the range has no number left.
    pub capacity: u64,
    /// The released ports that only their last owner may have.
    pub cooling: u32,
    /// How many more balancers the pool may create.
    pub creatable: u32,
}

impl Usage {
    pub fn of<'a>(pool: &Pool, balancers: impl IntoIterator<Item = &'a Balancer>) -> Self {
        let created = pool.balancers.values().filter(|listed| listed.origin.record_id().is_some()).count();
        let creatable = pool.spec.create_max.unwrap_or(0).saturating_sub(created as u32);
        let rules = &pool.spec.rules;
        let (mut used, mut cooling) = (0, 0);
        let mut free = u64::from(creatable) * u64::from(rules.max_listeners.min(rules.numbers()));
        for balancer in balancers {
            used += balancer.sockets().len() as u32;
            cooling += balancer.cooling.len() as u32;
            if balancer.is_schedulable() {
                free += u64::from(balancer.room());
            }
        }
        Self { used, capacity: u64::from(used) + free, cooling, creatable }
    }
}
