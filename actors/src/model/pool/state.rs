//! What the log says of one pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use super::{PoolBalancer, PoolClaim, PoolSpec, Retained};
use crate::model::balancer::{self, Kind, Origin};
use crate::model::{Millis, Name, ObjectRef, Seq};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub name: Name,
    /// The last record applied; 0 if it does not exist.
    pub seq: Seq,
    pub spec: Arc<PoolSpec>,
    pub balancers: BTreeMap<Name, Arc<PoolBalancer>>,
    /// The highest number that a balancer's name has had.
    pub last_number: u32,
    pub claims: OrdMap<ObjectRef, Arc<PoolClaim>>,
    /// What its deletions left running, oldest first. This alone outlives the pool.
    pub retained: Vec<Retained>,
    #[serde(skip)]
    pub(in crate::model) index: Index,
}

/// What saves a pool from looking at all its claims. `apply` keeps it, and it is never stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::model) struct Index {
    /// The claims that are not granted as they were asked.
    unsettled: OrdSet<QueueKey>,
    /// The claims on several pools, by their coordinator.
    joint: BTreeMap<Name, OrdSet<ObjectRef>>,
    /// The claims that still hold the place that they are leaving.
    moving: OrdSet<ObjectRef>,
}

/// Puts claims in the order in which they are served: the oldest first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::model) struct QueueKey {
    created: Millis,
    arrived: Seq,
    pub claim: ObjectRef,
}

impl QueueKey {
    pub(in crate::model) fn of(known: &PoolClaim) -> Self {
        Self { created: known.request.created, arrived: known.arrived, claim: known.request.owner.claim.clone() }
    }
}

impl Pool {
    /// How one of its balancers should be configured.
    pub fn balancer_spec(&self, balancer: &PoolBalancer) -> balancer::Spec {
        balancer::Spec {
            kind: Kind::Pooled(self.name.clone()),
            driver: self.spec.driver.clone(),
            origin: balancer.origin.clone(),
            parameters: self.spec.parameters.clone(),
            batch_window: self.spec.batch_window,
            rules: self.spec.rules.clone(),
            every_port: self.spec.every_port.clone(),
            delisted: matches!(&balancer.origin, Origin::Existing { handle } if !self.spec.existing.contains(handle)),
            retire: balancer.retire,
            ..balancer::Spec::default()
        }
    }

    /// The number at the end of a balancer's name.
    pub fn number_of(balancer: &str) -> u32 {
        balancer.rsplit('-').next().and_then(|number| number.parse().ok()).unwrap_or(0)
    }

    /// The claims that are not granted as they were asked, oldest first.
    pub(in crate::model) fn unsettled(&self) -> impl Iterator<Item = &QueueKey> {
        self.index.unsettled.iter()
    }

    pub(in crate::model) fn joint_claims(&self) -> impl Iterator<Item = &ObjectRef> {
        self.index.joint.values().flatten()
    }

    pub(in crate::model) fn moving_claims(&self) -> impl Iterator<Item = &ObjectRef> {
        self.index.moving.iter()
    }

    /// The other pools that choose numbers for some of its claims.
    pub(crate) fn coordinators(&self) -> impl Iterator<Item = &Name> {
        self.index.joint.keys().filter(|name| **name != self.name)
    }

    pub(super) fn take(&mut self, claim: &ObjectRef) -> Option<PoolClaim> {
        let known = self.claims.remove(claim)?;
        self.index.remove(&known);
        Some(Arc::unwrap_or_clone(known))
    }

    pub(super) fn put(&mut self, known: PoolClaim) {
        self.index.add(&known);
        self.claims.insert(known.request.owner.claim.clone(), Arc::new(known));
    }

    /// For a state that was read from a snapshot.
    pub(in crate::model) fn rebuild_index(&mut self) {
        self.index = Index::default();
        for known in self.claims.values() {
            self.index.add(known);
        }
    }
}

impl Index {
    fn add(&mut self, known: &PoolClaim) {
        if !known.is_settled() {
            self.unsettled.insert(QueueKey::of(known));
        }
        if known.previous.is_some() {
            self.moving.insert(known.request.owner.claim.clone());
        }
        if let Some(coordinator) = known.request.placement.coordinator() {
            self.joint.entry(coordinator.clone()).or_default().insert(known.request.owner.claim.clone());
        }
    }

    fn remove(&mut self, known: &PoolClaim) {
        self.unsettled.remove(&QueueKey::of(known));
        self.moving.remove(&known.request.owner.claim);
        if let Some(coordinator) = known.request.placement.coordinator()
            && let Some(claims) = self.joint.get_mut(coordinator)
        {
            claims.remove(&known.request.owner.claim);
            if claims.is_empty() {
                self.joint.remove(coordinator);
            }
        }
    }
}
