use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::balancer::Spec;
use crate::model::{Balancer, Name, Pool, Recorded};

pub(super) type Balancers = BTreeMap<Name, Arc<Balancer>>;

/// What a review can see besides its own pool.
pub(crate) struct Context<'a> {
    pub recorded: &'a dyn Recorded,
    pub can_get_address: &'a dyn Fn(&Spec, &str) -> bool,
    /// Whether a claim waits for listeners that are on their way out, before a balancer is bought for it.
    pub is_patient: bool,
}

impl Context<'_> {
    pub(super) fn balancers_of(&self, pool: &Pool) -> Balancers {
        pool.balancers.keys().filter_map(|name| Some((name.clone(), self.recorded.balancer(name)?))).collect()
    }
}
