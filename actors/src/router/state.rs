//! What the router knows, and how it takes in the desired state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::causes::{Causes, Occasion};
use crate::model::balancer::{AdoptedListeners, Command, Controls};
use crate::model::pool::{self, PoolSpec};
use crate::model::{Balancer, Name, ObjectRef, Pool, Seen, Seq, World};
use crate::{Desired, DesiredBalancer, DesiredClaim, DesiredPool, Outbox, POOL_KIND};

pub(super) const MISSING: &str = "it was missing from a full list";

#[derive(Default)]
pub struct Router {
    pub(super) pools: BTreeMap<Name, Arc<Pool>>,
    pub(super) balancers: BTreeMap<Name, Arc<Balancer>>,
    /// The balancers where a claim has a reservation or backends.
    pub(super) homes: BTreeMap<ObjectRef, BTreeSet<Name>>,
    pub(super) desired_pools: BTreeMap<Name, (DesiredPool, Seen)>,
    /// The spec that each pool's object last had. The log may not have it yet when the object goes.
    pub(super) last_specs: BTreeMap<Name, Arc<PoolSpec>>,
    /// The record that last changed each pool's spec, if that was since this start.
    pub(super) last_edits: BTreeMap<Name, Seq>,
    pub(super) desired_claims: BTreeMap<ObjectRef, (DesiredClaim, Causes)>,
    pub(super) desired_balancers: BTreeMap<Name, DesiredBalancer>,
    pub(super) controls: BTreeMap<Name, (Controls, Seen)>,
    pub(super) announced: BTreeMap<ObjectRef, BTreeSet<Name>>,
    /// For each claim, the listeners that it may adopt, and their pool.
    pub(super) adoptions: BTreeMap<ObjectRef, (Name, AdoptedListeners)>,
    listed: BTreeSet<String>,
}

impl Router {
    pub fn new(world: &World) -> Self {
        let mut router = Self { pools: world.pools.clone(), balancers: world.balancers.clone(), ..Self::default() };
        for balancer in world.balancers.values() {
            router.add_home(balancer);
        }
        router
    }

    /// No decision is made from a partial view.
    pub fn is_open(&self) -> bool {
        !self.listed.is_empty()
    }

    pub(super) fn is_listed(&self, object: &ObjectRef) -> bool {
        self.listed.contains(object.kind())
    }

    pub(super) fn add_home(&mut self, balancer: &Balancer) {
        let groups = balancer.backends(None).into_iter().flat_map(|backends| backends.wanted.keys());
        for claim in balancer.reservations.keys().chain(groups.map(|backend| &backend.claim)) {
            self.homes.entry(claim.clone()).or_default().insert(balancer.name.clone());
        }
    }

    pub(super) fn forget_home(&mut self, balancer: &Name) {
        self.homes.retain(|_, homes| {
            homes.remove(balancer);
            !homes.is_empty()
        });
    }

    pub fn set_desired(&mut self, desired: Desired, out: &mut Outbox) {
        match desired {
            Desired::Pool(name, pool, mut seen) => {
                // Its last edit may have waited for its driver until now.
                if let Some((_, earlier)) = self.desired_pools.get(&name)
                    && seen.is_empty()
                {
                    seen = earlier.clone();
                }
                if let Some(DesiredPool::Spec(spec)) = &pool {
                    self.last_specs.insert(name.clone(), spec.clone());
                }
                set(&mut self.desired_pools, &name, pool.map(|pool| (pool, seen.clone())));
                self.route_pool(&name, Some(seen), out);
            }
            Desired::Claim(claim, desired, seen) => {
                if desired.is_none() {
                    self.announced.remove(&claim);
                    self.set_adoption(&claim, None, out);
                }
                let (news, latest) = match (self.desired_claims.get(&claim), &desired) {
                    (Some((old, earlier)), Some(new)) => {
                        let news = Causes::of_change(old, new, &seen);
                        let latest = news.after(earlier);
                        (news, latest)
                    }
                    _ => (Causes::of_both(seen.clone()), Causes::of_both(seen)),
                };
                set(&mut self.desired_claims, &claim, desired.map(|desired| (desired, latest)));
                self.route_claim(&claim, Occasion::Desired(news), out);
            }
            Desired::Balancer(name, mut desired) => {
                if let (Some(new), Some(old)) = (&mut desired, self.desired_balancers.remove(&name)) {
                    new.inherit(old);
                }
                set(&mut self.desired_balancers, &name, desired);
                self.route_balancer(&name, out);
            }
            Desired::Controls(name, controls, seen) => {
                self.controls.insert(name.clone(), (controls, seen));
                self.route_balancer(&name, out);
            }
            Desired::Adoption(claim, pool, listeners) => {
                let adoption = (!listeners.is_empty()).then_some((pool, listeners));
                self.set_adoption(&claim, adoption, out);
            }
            Desired::Announced(claim, balancers) => {
                if self.desired_claims.contains_key(&claim) {
                    self.announced.insert(claim.clone(), balancers);
                }
                if self.is_moving(&claim) {
                    self.route_claim(&claim, Occasion::Repeat, out);
                }
            }
            Desired::Listed(kinds) => {
                self.listed.extend(kinds);
                self.route_all(out);
            }
        }
    }

    fn set_adoption(&mut self, claim: &ObjectRef, new: Option<(Name, AdoptedListeners)>, out: &mut Outbox) {
        let old = set(&mut self.adoptions, claim, new.clone());
        if old == new || !self.is_open() {
            return;
        }
        let mut offer = |pool: &Name, listeners: AdoptedListeners| {
            for name in self.pools.get(pool).into_iter().flat_map(|pool| pool.balancers.keys()) {
                out.balancer(name, Command::Offer(claim.clone(), listeners.clone()), None);
            }
        };
        if let Some((old_pool, _)) = old
            && new.as_ref().is_none_or(|(pool, _)| *pool != old_pool)
        {
            offer(&old_pool, AdoptedListeners::new());
        }
        if let Some((pool, listeners)) = new {
            offer(&pool, listeners);
        }
    }

    pub(super) fn route_all(&self, out: &mut Outbox) {
        if !self.is_open() {
            return;
        }
        for name in self.pools.keys().chain(self.desired_pools.keys()).collect::<BTreeSet<_>>() {
            self.route_pool(name, None, out);
            out.wake_pool(name);
        }
        let pooled = self.pools.values().flat_map(|pool| pool.balancers.keys());
        for name in self.balancers.keys().chain(self.desired_balancers.keys()).chain(pooled).collect::<BTreeSet<_>>() {
            self.route_balancer(name, out);
            out.wake_balancer(name);
        }
        let recorded = self.pools.values().flat_map(|pool| pool.claims.keys()).chain(self.homes.keys());
        for claim in self.desired_claims.keys().chain(recorded).collect::<BTreeSet<_>>() {
            self.route_claim(claim, Occasion::Repeat, out);
        }
    }

    pub(super) fn route_pool(&self, name: &Name, seen: Option<Seen>, out: &mut Outbox) {
        if !self.listed.contains(POOL_KIND) {
            return;
        }
        match (self.desired_pools.get(name), self.pools.get(name)) {
            (Some((DesiredPool::Spec(spec), seen)), _) => {
                out.pool(name, pool::Command::Configure(spec.clone(), seen.clone()));
            }
            (Some((DesiredPool::Narrowed(ranges), seen)), recorded) => {
                let Some(last) = self.last_specs.get(name).or(recorded.map(|pool| &pool.spec)) else { return };
                let mut spec = PoolSpec::clone(last);
                spec.every_port.source_ranges = spec.every_port.source_ranges.within(ranges);
                out.pool(name, pool::Command::Configure(Arc::new(spec), seen.clone()));
            }
            (None, Some(pool)) => {
                let last = self.last_specs.get(name).unwrap_or(&pool.spec);
                let spec = PoolSpec { deleting: true, ..PoolSpec::clone(last) };
                out.pool(name, pool::Command::Configure(Arc::new(spec), seen.unwrap_or_else(|| Seen::new(MISSING))));
            }
            (Some((DesiredPool::Frozen, _)), _) | (None, None) => {}
        }
    }
}

/// Inserts or removes, and returns what was there.
fn set<K: Ord + Clone, V>(map: &mut BTreeMap<K, V>, key: &K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    }
}
