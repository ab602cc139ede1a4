//! Rules 3, 4 and 6: a port that serves stays, until its owner or an operator says otherwise.

use std::collections::BTreeMap;

use berth_actors::model::{ListenerKey, Name, ObjectRef, World};

use crate::cloud::{Cloud, device_id};
use crate::cluster::{Claim, Cluster, Object};
use crate::edge::Edge;
use crate::process::Process;

/// For each claim, pool and wanted port, where it must stay. `None` after a drain: it must be somewhere.
#[derive(Default)]
pub struct Pins(BTreeMap<(ObjectRef, Name, ListenerKey), Option<(Name, ListenerKey)>>);

impl Pins {
    /// Pins the ports of each claim that serves, if no earlier edit can still be on its way.
    pub fn add(&mut self, cluster: &Cluster, process: &Process, edge: &Edge, cloud: &Cloud) {
        let is_busy = process.workers.values().any(|w| w.core.has_mail() || w.committing.is_some() || w.is_rebuilding);
        if is_busy || !process.to_router.is_empty() || !edge.has_listed {
            return;
        }
        for (claim, pool, request) in cluster.requests() {
            let is_party = |name: &str| request.placement.pools.iter().any(|other| **other == *name && *other != pool);
            let homes = process.durable.balancers.values().filter(|balancer| balancer.reservations.contains_key(claim));
            let mut homes = homes.filter(|home| !is_party(home.spec.pool_name()));
            let (Some(home), None) = (homes.next(), homes.next()) else { continue };
            let Some(object) = cluster.balancers.get(&home.name) else { continue };
            let is_current = home.spec.pool() == Some(&pool)
                && home.reservations[claim].request.asks_the_same(&request)
                && request.placement.address.as_deref().is_none_or(|address| home.address.as_deref() == Some(address));
            let is_copied = object.copy.stamp == home.stamp && !object.was_drained;
            if !is_current
                || !is_copied
                || !home.is_serving(claim)
                || edge.unseen.contains(&Object::Claim(claim.clone()))
            {
                continue;
            }
            let is_real = |key| cloud.devices[device_id(home)].ports.get(key).is_some_and(|port| port.owner.is_some());
            for (key, held) in home.listeners_of(claim).filter(|(key, _)| is_real(*key)) {
                let port = (claim.clone(), pool.clone(), held.grant.desired.wanted.clone());
                self.0.insert(port, Some((home.name.clone(), key.clone())));
            }
        }
    }

    pub fn forget(&mut self, claim: &ObjectRef) {
        self.0.retain(|(owner, ..), _| owner != claim);
    }

    pub fn edited(&mut self, claim: &ObjectRef, old: Option<&Claim>, new: Option<&Claim>) {
        let find = |claim: Option<&Claim>, pool: &Name, wanted: &ListenerKey| {
            let (claim, requests) = claim.zip(claim.map(Claim::requests))?;
            let (_, request) = requests.iter().find(|(asked, _)| asked == pool)?;
            // A port in the second pool follows the number in the first.
            let follows = claim.is_in_both && requests[0].0 != *pool;
            let exact = request.ports.iter().find(|port| port.wanted == *wanted)?.exact;
            Some((exact, follows, request.placement.address.clone()))
        };
        self.0.retain(|(owner, pool, wanted), place| {
            owner != claim || place.is_some() && find(old, pool, wanted) == find(new, pool, wanted)
        });
    }

    pub fn drained(&mut self, balancer: &Name) {
        self.0.values_mut().for_each(|place| drop(place.take_if(|(name, _)| name == balancer)));
    }

    pub fn check(&self, world: &World, cloud: &Cloud) {
        for ((claim, _, wanted), place) in &self.0 {
            let Some((name, key)) = place else {
                let mut ports = cloud.devices.values().flat_map(|device| device.ports.values());
                assert!(
                    ports.any(|port| port.owner.as_ref() == Some(claim)),
                    "a drain left {claim} without a listener"
                );
                continue;
            };
            let held = world.balancers.get(name).and_then(|balancer| balancer.listeners.get(key));
            let is_kept = held.is_some_and(|held| held.is_live() && held.grant.owner.claim == *claim);
            assert!(is_kept, "rule 3 or 4: {claim} still wants {wanted}, but has lost {key} on {name}");
        }
    }
}
