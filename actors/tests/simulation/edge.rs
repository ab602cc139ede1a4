//! What stands between Kubernetes and the actors: the start, the watches and the status writers.

use std::collections::BTreeSet;

use berth_actors::model::balancer::{AdoptedBackend, Command};
use berth_actors::model::{Balancer, Name, ObjectRef, Stream};
use berth_actors::recovery::{self, Start};
use berth_actors::{Commit, Desired, Mail, POOL_KIND, Router, State};

use crate::cluster::{CLAIM_KINDS, GROUP_KIND, Object, STANDALONE_KIND};
use crate::process::{Process, ToRouter};
use crate::run::Run;

#[derive(Default)]
pub struct Edge {
    /// Objects whose latest state has not been seen. Whatever they were in between is missed.
    pub unseen: BTreeSet<Object>,
    pub has_listed: bool,
    /// A kind whose door is disabled, or slow to list.
    pub unlisted: Option<&'static str>,
    pub unpublished: BTreeSet<Name>,
    pub unannounced: BTreeSet<ObjectRef>,
}

impl Edge {
    pub fn hear(&mut self, commit: &Commit) {
        if let State::Balancer(balancer) = &commit.state {
            self.unpublished.insert(balancer.name.clone());
            self.unannounced.extend(balancer.claims().cloned());
        }
    }

    pub fn can_see(&self, object: &Object) -> bool {
        !matches!(object, Object::Claim(claim) if Some(claim.kind()) == self.unlisted)
    }
}

impl Run {
    /// Opens the volume and records a start. Returns whether that was a recovery.
    pub fn start(&mut self, store_lost_records: bool) -> bool {
        let (mut world, noted) = (self.volume.replay(), self.cluster.noted_head);
        self.cluster.epoch += 1;
        self.clock.last_start = self.now;
        let next = world.seq.max(noted.seq) + 1;
        self.process = Process { durable: world.clone(), next, ..Process::default() };
        let copies = self.cluster.balancers.iter().map(|(name, object)| (name.clone(), object.copy.clone()));
        let doubt = (store_lost_records || !self.volume.contains(noted)).then(|| "the log is behind".to_owned());
        let start = Start { copies: Some(copies.collect()), doubt, ..Start::default() };
        let mut batch = self.batch();
        let recovery = recovery::begin(&mut world, &mut batch, start);
        self.process.tip = world;
        self.process.append(batch);
        self.sync();
        self.note_head();

        let world = &self.process.tip;
        (self.process.router, self.process.view) = (Router::new(world), world.clone());
        let to_publish = world.balancers.values().filter(|balancer| balancer.spec.is_pooled() || balancer.gone);
        self.edge = Edge {
            unseen: self.cluster.objects(),
            unpublished: to_publish.map(|balancer| balancer.name.clone()).collect(),
            ..Edge::default()
        };
        if self.happens(self.odds.unlisted_kind) {
            self.edge.unlisted = self.rng.choice([CLAIM_KINDS[0], CLAIM_KINDS[1], GROUP_KIND]);
        }
        recovery.is_some()
    }

    pub fn note_head(&mut self) {
        self.cluster.noted_head = self.volume.head();
    }

    pub fn watch(&mut self, object: &Object) {
        self.edge.unseen.remove(object);
        self.process.to_router.extend(self.cluster.adoption(object).map(ToRouter::Desired));
        self.process.to_router.extend(self.cluster.desire(object, !self.edge.has_listed).map(ToRouter::Desired));
        if let Object::Claim(claim) = object {
            self.edge.unannounced.insert(claim.clone());
        }
    }

    pub fn finish_listing(&mut self) {
        let kinds = CLAIM_KINDS.into_iter().chain([POOL_KIND, GROUP_KIND, STANDALONE_KIND]);
        let kinds = kinds.filter(|kind| Some(*kind) != self.edge.unlisted).map(str::to_owned);
        self.process.to_router.push_back(ToRouter::Desired(Desired::Listed(kinds.collect())));
        self.edge.has_listed = true;
    }

    /// The door that had not listed does so now.
    pub fn list_the_rest(&mut self) {
        if self.edge.unlisted.take().is_some() && self.edge.has_listed {
            self.edge.unseen.clone().iter().for_each(|object| self.watch(object));
            self.finish_listing();
        }
    }

    pub fn announce(&mut self, claim: &ObjectRef) {
        self.edge.unannounced.remove(claim);
        let serving = self.process.view.balancers.values().filter(|balancer| balancer.is_serving(claim));
        let names = serving.map(|balancer| balancer.name.clone()).collect();
        self.process.to_router.push_back(ToRouter::Desired(Desired::Announced(claim.clone(), names)));
    }

    pub fn publish(&mut self, name: &Name) {
        self.edge.unpublished.remove(name);
        let Some(balancer) = self.process.view.balancers.get(name).cloned() else {
            return;
        };
        if !balancer.spec.is_pooled() {
            return self.write_status(&balancer);
        }
        let mail = if balancer.gone {
            self.note_head();
            self.cluster.balancers.remove(name);
            Mail::Balancer(Command::Close, None)
        } else {
            self.cluster.balancers.entry(name.clone()).or_default().copy = balancer.copy();
            Mail::Published(balancer.stamp)
        };
        trace!("{:>7} publisher: {name}: {mail:?}", self.now);
        self.process.to_router.push_back(ToRouter::Forward(Stream::Balancer(name.clone()), mail));
    }

    fn write_status(&mut self, balancer: &Balancer) {
        let object = self.cluster.standalones.get_mut(&balancer.name);
        let Some(object) = object.filter(|object| Some(&*object.uid) == balancer.record_id()) else { return };
        if balancer.gone && object.is_terminating {
            self.cluster.standalones.remove(&balancer.name);
            self.edge.unseen.insert(Object::Standalone(balancer.name.clone()));
            return;
        }
        object.handle = balancer.handle.as_deref().cloned().or(object.handle.take());
        let holders = balancer.all_backends().flat_map(|(_, backends)| backends.all());
        let records = holders.filter_map(|(key, backend)| {
            Some(AdoptedBackend {
                key: key.clone(),
                spec: (*backend.spec).clone(),
                id: backend.id.to_string(),
                address: backend.address.clone()?,
                injected: backend.injected.clone(),
                // The record may outlive the backend, so only the driver can confirm it.
                registered: false,
            })
        });
        object.records = records.collect();
    }
}
