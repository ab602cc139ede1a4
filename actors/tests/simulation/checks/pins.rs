//! Rules 3, 4 and 6: a port that serves stays, until its owner or an operator says otherwise.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::model::{ListenerKey, Name, ObjectRef, Request, World};

use crate::cloud::{Cloud, device_id};
use crate::cluster::{Cluster, Object};
use crate::edge::Edge;
use crate::process::Process;

type Ask = Option<(Name, Arc<Request>)>;

/// For each claim and wanted port, where it must stay. `None` after a drain: it must be somewhere.
#[derive(Default)]
pub struct Pins(BTreeMap<(ObjectRef, ListenerKey), Option<(Name, ListenerKey)>>);

impl Pins {
    /// Pins the ports of each claim that serves, if no earlier wish can still be on its way.
    pub fn add(&mut self, cluster: &Cluster, process: &Process, edge: &Edge, cloud: &Cloud) {
        let is_busy = process.workers.values().any(|w| w.core.has_mail() || w.committing.is_some() || w.is_rebuilding);
        if is_busy || !process.post.is_empty() || !edge.has_listed {
            return;
        }
        for (claim, (pool, request)) in cluster.claims.iter().filter_map(|(name, c)| Some((name, c.ask.as_ref()?))) {
            let mut homes =
                process.durable.balancers.values().filter(|balancer| balancer.tenancies.contains_key(claim));
            let (Some(home), None) = (homes.next(), homes.next()) else { continue };
            let Some(object) = cluster.balancers.get(&home.name) else { continue };
            let is_current = home.spec.pool.as_ref() == Some(pool) && home.tenancies[claim].request == *request;
            let is_copied = object.outline.stamp == home.stamp && !object.was_drained;
            if !is_current
                || !is_copied
                || !home.is_serving(claim)
                || edge.unseen.contains(&Object::Claim(claim.clone()))
            {
                continue;
            }
            let is_real = |key| cloud.devices[device_id(home)].ports.get(key).is_some_and(|port| port.owner.is_some());
            for (key, held) in home.listeners_of(claim).filter(|(key, _)| is_real(*key)) {
                self.0.insert((claim.clone(), held.grant.ask.wanted.clone()), Some((home.name.clone(), key.clone())));
            }
        }
    }

    pub fn forget(&mut self, claim: &ObjectRef) {
        self.0.retain(|(owner, _), _| owner != claim);
    }

    pub fn edited(&mut self, claim: &ObjectRef, old: Ask, new: Ask) {
        let find = |ask: &Ask, wanted: &ListenerKey| {
            let (pool, request) = ask.as_ref()?;
            Some((pool.clone(), request.ports.iter().find(|port| port.wanted == *wanted)?.exact))
        };
        self.0.retain(|(owner, wanted), place| {
            owner != claim || place.is_some() && find(&old, wanted) == find(&new, wanted)
        });
    }

    pub fn drained(&mut self, balancer: &Name) {
        self.0.values_mut().for_each(|place| drop(place.take_if(|(name, _)| name == balancer)));
    }

    pub fn check(&self, world: &World, cloud: &Cloud) {
        for ((claim, wanted), place) in &self.0 {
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
