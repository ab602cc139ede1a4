//! What LBCF's driver may look up in the objects of one API group. Nothing here changes anything.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use berth_actors::model::balancer::BackendKey;
use berth_actors::model::{Balancer, ObjectRef};

use super::hooks;
use super::served::Lbcf;
use crate::capabilities::NOT_SERVED;
use crate::capabilities::lbcf::{Clients, Endpoint, RetryDelays};
use crate::cluster::{Kube, Meta};
use crate::reconcile::objects::Shared;

pub struct Lookups {
    lbcf: Arc<Lbcf>,
}

impl Lookups {
    pub(super) fn new(lbcf: Arc<Lbcf>) -> Self {
        Self { lbcf }
    }

    pub fn driver_kind(&self) -> &'static str {
        self.lbcf.drivers.id
    }

    pub fn retry_delays(&self) -> RetryDelays {
        let args = &self.lbcf.args;
        let least = args.min_retry_delay;
        RetryDelays { first: args.retry_delay_step.max(least), longest: args.max_retry_delay.max(least) }
    }

    /// The door's calls and the driver's share their connections.
    pub fn clients(&self) -> Arc<Clients> {
        self.lbcf.clients.clone()
    }

    pub fn endpoint(&self, shared: &Shared, driver: &ObjectRef) -> Result<Endpoint, String> {
        let lbcf = self.started()?;
        let found = hooks::find(lbcf, shared, driver)?;
        hooks::endpoint(lbcf, shared, &found)
    }

    /// Whether a user has deleted the backend's record by force.
    pub async fn is_forced(
        &self,
        shared: &Shared,
        kube: &Kube,
        balancer: &Balancer,
        backend: &BackendKey,
    ) -> Result<bool, String> {
        let lbcf = self.started()?;
        let record = lbcf.record_of(&balancer.name, backend);
        let (mut found, is_owned) = {
            let cache = shared.cache.read();
            let tables = cache.cluster.part(lbcf.tables());
            let is_owned = tables.owner(&backend.claim).is_some_and(|owner| !owner.terminating);
            (tables.records.get(&record).map(|found| Meta::clone(&found.meta)), is_owned)
        };
        // The watch on records may be behind the one that told of the deletion, or behind Berth's own write.
        let is_unseen = found.is_none() && lbcf.memory.written.contains(&record);
        if !is_owned || balancer.spec.retire.is_some() || is_unseen {
            let read = kube.get(lbcf.records, &record).await;
            let read = read.map_err(|error| format!("cannot read its record: {error}"))?;
            found = read.map(|read| Meta::of_reply(&record, &read));
        }
        Ok(lbcf.is_forced(&record, found.as_ref()))
    }

    /// Before the door's start, an object that is missing from the cache may well exist.
    fn started(&self) -> Result<&Lbcf, &'static str> {
        if self.lbcf.has_started.load(Ordering::Acquire) { Ok(&self.lbcf) } else { Err(NOT_SERVED) }
    }
}
