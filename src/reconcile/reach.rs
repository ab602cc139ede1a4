//! Whether ports lead to a pod. The readiness gate and Agones' label both go by this.

use std::sync::Arc;

use berth_actors::DesiredClaim;
use berth_actors::model::balancer::{BackendKey, Backends, Decision, Listener, StrayCheck};
use berth_actors::model::{BackendSpecs, Balancer, Name, ObjectRef, Target};
use berth_actors::runtime::View;

use crate::cluster::{Object, Pod};

/// From the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    No,
    /// The port is open and wants the pod, and the driver has neither confirmed nor refused that.
    Unconfirmed,
    Yes,
}

/// One pod, as one claim wants it.
pub struct Behind<'a> {
    pub pod: &'a Object<Pod>,
    pub claim: &'a ObjectRef,
    pub desired: &'a DesiredClaim,
}

/// How the ports that a pod has to itself stand.
pub struct OwnPorts {
    pub reach: Reach,
    /// Where to send new clients, with one balancer for each pool. Empty if nothing leads to the pod.
    pub balancers: Vec<Arc<Balancer>>,
}

impl Behind<'_> {
    pub fn is_among(&self, wanted: &BackendSpecs) -> bool {
        self.targets_among(wanted).next().is_some()
    }

    fn targets_among<'w>(&'w self, wanted: &'w BackendSpecs) -> impl Iterator<Item = &'w Arc<Target>> {
        wanted.on_pod(&self.pod.meta.object).chain(wanted.others()).filter(|target| self.stands_for_pod(target))
    }

    fn stands_for_pod(&self, target: &Target) -> bool {
        match target {
            Target::Pod { uid, .. } => *uid == self.pod.meta.uid,
            Target::Node { node, .. } => self.pod.get().is_some_and(|pod| pod.node() == Some(node)),
            Target::Host { .. } | Target::Address(_) => false,
        }
    }

    /// By those of `wanted` that stand for the pod.
    pub fn reach_among(&self, recorded: &Backends, wanted: &BackendSpecs) -> Reach {
        let reach = |target: &Arc<Target>| {
            let key = BackendKey { claim: self.claim.clone(), target: target.clone() };
            match recorded.wanted.get(&key) {
                Some(backend) if backend.registered => Reach::Yes,
                Some(backend) if backend.failure.as_ref().is_none_or(|failure| failure.is_running()) => {
                    Reach::Unconfirmed
                }
                _ => Reach::No,
            }
        };
        self.targets_among(wanted).map(reach).min().unwrap_or(Reach::No)
    }

    pub fn reach_through(&self, listener: &Listener, wanted: &BackendSpecs) -> Reach {
        if !listener.is_open() || listener.is_emptied || !self.is_among(wanted) {
            return Reach::No;
        }
        let mut reach = self.reach_among(&listener.backends, wanted);
        // After a lost log, its backends are unknown until the claim has been read again.
        if listener.stray_check == StrayCheck::AwaitingBackends {
            reach = reach.max(Reach::Unconfirmed);
        }
        if listener.is_usable() { reach } else { reach.min(Reach::Unconfirmed) }
    }

    /// For a claim whose every port is the pod's alone. All of them must lead there, in every pool that it asks.
    pub fn own_ports(&self, view: &View) -> OwnPorts {
        let asked: Option<Vec<_>> = self.desired.requests.iter().map(|(pool, _)| self.place_in(view, pool)).collect();
        let places = match asked {
            Some(places) if !places.is_empty() => places,
            // It keeps the ports that it has while its object has a mistake, or its new pool cannot serve it.
            _ => {
                let pools = view.pools();
                let others = pools.iter().filter(|pool| !self.desired.asks(&pool.name));
                others.filter_map(|pool| self.place_in(view, &pool.name)).collect()
            }
        };
        let reach = places.iter().map(|(reach, _)| *reach).min().unwrap_or(Reach::No);
        OwnPorts { reach, balancers: places.into_iter().map(|(_, balancer)| balancer).collect() }
    }

    /// The newest place that leads to the pod. An older one is not given up before a newer one does.
    fn place_in(&self, view: &View, pool: &Name) -> Option<(Reach, Arc<Balancer>)> {
        let known = view.pool(pool)?.claims.get(self.claim)?.clone();
        let oldest_first = known.previous.iter().chain(&known.reservation);
        let balancers = oldest_first.filter_map(|reservation| view.balancer(&reservation.balancer));
        let places = balancers.map(|balancer| (self.reach_on(&balancer, pool), balancer));
        places.filter(|(reach, _)| *reach != Reach::No).max_by_key(|(reach, _)| *reach)
    }

    fn reach_on(&self, balancer: &Balancer, pool: &Name) -> Reach {
        let listeners: Vec<_> = balancer.listeners_of(self.claim).map(|(_, listener)| listener).collect();
        let request = self.desired.requests.iter().find(|(asked, _)| asked == pool);
        let lacks_ports = request.is_some_and(|(_, request)| request.ports.len() > listeners.len());
        let is_granted = balancer.reservations.get(self.claim).is_some_and(|it| it.decision == Decision::Granted);
        if lacks_ports || !is_granted || balancer.is_out_of_service {
            return Reach::No;
        }
        let backends = self.desired.backends_in(pool);
        let reach = |listener: &&Arc<Listener>| match backends.of(&listener.grant.desired) {
            Some(backends) => self.reach_through(listener, &backends.wanted),
            None => Reach::No,
        };
        listeners.iter().map(reach).min().unwrap_or(Reach::No)
    }
}
