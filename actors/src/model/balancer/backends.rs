//! The backends of one listener, or of a balancer that stands alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use super::Failure;
use crate::model::{Attributes, BackendSpec, ObjectRef, Seq, Target};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backends {
    pub wanted: OrdMap<BackendKey, Arc<Backend>>,
    /// No longer wanted, but their addresses may still be registered.
    pub leaving: OrdMap<BackendKey, Arc<Backend>>,
    /// Those of `wanted` that the driver has work for.
    #[serde(skip)]
    unfinished: OrdSet<BackendKey>,
}

/// A target, on behalf of one claim or group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BackendKey {
    pub claim: ObjectRef,
    pub target: Arc<Target>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backend {
    pub spec: BackendSpec,
    pub id: String,
    /// The driver's, and possibly opaque. Backends with one address are one to the driver.
    pub address: Option<Arc<str>>,
    pub injected: Attributes,
    pub registered: bool,
    /// The record that last changed what the driver should have.
    pub revised: Seq,
    /// The record that last confirmed it, if any has. An earlier inventory need not show it.
    pub confirmed: Option<Seq>,
    pub failure: Option<Box<Failure>>,
}

/// A backend that another tool, or a lost log, had registered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdoptedBackend {
    pub key: BackendKey,
    pub spec: BackendSpec,
    pub id: String,
    pub address: Arc<str>,
    pub injected: Attributes,
    pub registered: bool,
}

impl Backend {
    fn new(target: &Target, id: String, seq: Seq) -> Self {
        let address = if let Target::Address(address) = target { Some(address.clone()) } else { None };
        Self {
            spec: BackendSpec::default(),
            id,
            address,
            injected: Attributes::new(),
            registered: false,
            revised: seq,
            confirmed: None,
            failure: None,
        }
    }

    /// The driver has to hear of it again.
    pub(super) fn revise(&mut self, seq: Seq) {
        self.registered = false;
        self.revised = seq;
        self.failure = None;
    }

    fn has_work(&self) -> bool {
        self.address.is_none() || !self.registered || self.spec.resync.is_some()
    }
}

impl Backends {
    pub(in crate::model) fn new(
        wanted: OrdMap<BackendKey, Arc<Backend>>,
        leaving: OrdMap<BackendKey, Arc<Backend>>,
    ) -> Self {
        let mut backends = Self { wanted, leaving, unfinished: OrdSet::new() };
        backends.rebuild_index();
        backends
    }

    pub fn get(&self, key: &BackendKey) -> Option<&Arc<Backend>> {
        self.wanted.get(key).or_else(|| self.leaving.get(key))
    }

    /// The wanted ones, and then those that are leaving.
    pub fn all(&self) -> impl Iterator<Item = (&BackendKey, &Arc<Backend>)> {
        self.wanted.iter().chain(&self.leaving)
    }

    /// The wanted backends of one claim.
    pub fn of<'a>(&'a self, claim: &'a ObjectRef) -> impl Iterator<Item = (&'a BackendKey, &'a Arc<Backend>)> {
        self.wanted.iter().filter(move |(key, _)| key.claim == *claim)
    }

    /// The wanted backends that the driver has work for.
    pub fn unfinished(&self) -> impl Iterator<Item = (&BackendKey, &Arc<Backend>)> {
        self.unfinished.iter().filter_map(|key| self.wanted.get_key_value(key))
    }

    pub(super) fn has_work(&self) -> bool {
        !self.leaving.is_empty() || !self.unfinished.is_empty()
    }

    /// Whether each wanted backend has an address.
    pub(super) fn are_resolved(&self) -> bool {
        self.unfinished().all(|(_, backend)| backend.address.is_some())
    }

    pub(super) fn wanted_addresses(&self) -> BTreeSet<&str> {
        self.wanted.values().filter_map(|backend| backend.address.as_deref()).collect()
    }

    pub(super) fn rebuild_index(&mut self) {
        let unfinished = self.wanted.iter().filter(|(_, backend)| backend.has_work());
        self.unfinished = unfinished.map(|(key, _)| key.clone()).collect();
    }

    fn put_wanted(&mut self, key: BackendKey, backend: Backend) {
        if backend.has_work() {
            self.unfinished.insert(key.clone());
        } else {
            self.unfinished.remove(&key);
        }
        self.wanted.insert(key, Arc::new(backend));
    }

    fn take_wanted(&mut self, key: &BackendKey) -> Option<Arc<Backend>> {
        self.unfinished.remove(key);
        self.wanted.remove(key)
    }

    pub(super) fn change(&mut self, key: &BackendKey, change: impl FnOnce(&mut Backend)) {
        if let Some(backend) = self.wanted.get_mut(key).map(Arc::make_mut) {
            change(backend);
            if backend.has_work() {
                self.unfinished.insert(key.clone());
            } else {
                self.unfinished.remove(key);
            }
        } else if let Some(backend) = self.leaving.get_mut(key) {
            change(Arc::make_mut(backend));
        }
    }

    pub(super) fn join(&mut self, key: BackendKey, spec: &BackendSpec, id: String, seq: Seq) {
        let is_unchanged = self.wanted.get(&key).is_some_and(|known| known.spec.registers_like(spec));
        let known = self.take_wanted(&key).or_else(|| self.leaving.remove(&key));
        let mut backend = known.map_or_else(|| Backend::new(&key.target, id, seq), Arc::unwrap_or_clone);
        backend.spec = spec.clone();
        if !is_unchanged {
            backend.revise(seq);
        }
        self.put_wanted(key, backend);
    }

    /// They join as wanted, or else only so that they are removed.
    pub(super) fn adopt(&mut self, adopted: &[AdoptedBackend], are_wanted: bool, seq: Seq) {
        for AdoptedBackend { key, spec, id, address, injected, registered } in adopted.iter().cloned() {
            let backend = Backend {
                spec,
                id,
                address: Some(address),
                injected,
                registered: registered && are_wanted,
                revised: seq,
                confirmed: Some(seq),
                failure: None,
            };
            if are_wanted {
                self.put_wanted(key, backend);
            } else {
                self.leaving.insert(key, Arc::new(backend));
            }
        }
    }

    /// A backend without an address was never registered, so it just goes.
    pub(super) fn leave(&mut self, key: &BackendKey, seq: Seq) {
        if let Some(mut backend) = self.take_wanted(key)
            && backend.address.is_some()
        {
            Arc::make_mut(&mut backend).revise(seq);
            self.leaving.insert(key.clone(), backend);
        }
    }

    pub(super) fn leave_all(&mut self, seq: Seq) {
        for key in self.wanted.clone().keys() {
            self.leave(key, seq);
        }
    }

    /// Has the driver remove an address that the log did not know.
    pub(super) fn add_stray(&mut self, claim: ObjectRef, address: &str, id: String, seq: Seq) {
        let target = Arc::new(Target::Address(address.into()));
        let stray = Backend::new(&target, id, seq);
        self.leaving.insert(BackendKey { claim, target }, Arc::new(stray));
    }

    /// Drops a backend without a word to the driver.
    pub(super) fn forget(&mut self, key: &BackendKey) {
        self.take_wanted(key);
        self.leaving.remove(key);
    }

    /// Has every wanted backend registered again.
    pub(super) fn revise_all(&mut self, seq: Seq) {
        for key in self.wanted.clone().keys() {
            self.change(key, |backend| backend.revise(seq));
        }
    }
}
