//! The backends of one listener, or of a balancer that stands alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use super::asked::Asked;
use super::{BackendId, Failure, Rank};
use crate::model::{Attributes, BackendSpec, ObjectRef, Seq, Target};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Backends {
    pub wanted: OrdMap<BackendKey, Arc<Backend>>,
    /// No longer wanted, but their addresses may still be registered.
    pub leaving: OrdMap<BackendKey, Arc<Backend>>,
    /// Those of `wanted` that the driver has work for, by the [rank](BACKEND_RANKS) of that work.
    unfinished: [OrdSet<BackendKey>; BACKEND_RANKS.len()],
    pub(super) asked: Asked,
}

/// Those that work on a backend can have.
pub(super) const BACKEND_RANKS: [Rank; 4] = [Rank::Removal, Rank::Registration, Rank::Resolution, Rank::Recheck];

/// A target, on behalf of one claim or group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BackendKey {
    pub claim: ObjectRef,
    pub target: Arc<Target>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backend {
    pub spec: Arc<BackendSpec>,
    pub id: BackendId,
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
    fn new(target: &Target, spec: Arc<BackendSpec>, id: String, seq: Seq) -> Self {
        let address = if let Target::Address(address) = target { Some(address.clone()) } else { None };
        Self {
            spec,
            id: id.into(),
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

    /// That of the driver's work for it while it is wanted, if there is any.
    fn rank(&self) -> Option<Rank> {
        match &self.address {
            Some(_) if self.registered => self.spec.resync.map(|_| Rank::Recheck),
            _ if self.spec.is_urgent() => Some(Rank::Removal),
            Some(_) => Some(Rank::Registration),
            None => Some(Rank::Resolution),
        }
    }
}

impl Backends {
    pub(in crate::model) fn new(
        wanted: OrdMap<BackendKey, Arc<Backend>>,
        leaving: OrdMap<BackendKey, Arc<Backend>>,
    ) -> Self {
        let mut backends = Self { wanted: wanted.clone(), leaving, ..Self::default() };
        for (key, backend) in &wanted {
            backends.rerank(key, None, backend.rank());
        }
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
        BACKEND_RANKS.into_iter().flat_map(|rank| self.unfinished_of(rank))
    }

    pub(super) fn unfinished_of(&self, rank: Rank) -> impl Iterator<Item = (&BackendKey, &Arc<Backend>)> {
        let sets =
            BACKEND_RANKS.iter().zip(&self.unfinished).filter(move |(its, keys)| **its == rank && !keys.is_empty());
        sets.flat_map(|(_, keys)| keys).filter_map(|key| self.wanted.get_key_value(key))
    }

    pub(super) fn has_work_of(&self, rank: Rank) -> bool {
        let mut sets = BACKEND_RANKS.iter().zip(&self.unfinished);
        sets.any(|(its, keys)| *its == rank && !keys.is_empty()) || rank == Rank::Removal && !self.leaving.is_empty()
    }

    /// Whether each wanted backend has an address.
    pub(super) fn are_resolved(&self) -> bool {
        let mut unsure = self.unfinished_of(Rank::Resolution).chain(self.unfinished_of(Rank::Removal));
        unsure.all(|(_, backend)| backend.address.is_some())
    }

    /// The leaving ones whose address a wanted one has too.
    pub(super) fn leaving_a_shared_address(&self) -> Vec<BackendKey> {
        let leaving: BTreeSet<_> = self.leaving.values().map(|backend| &backend.address).collect();
        if leaving.is_empty() {
            return Vec::new();
        }
        let wanted = self.wanted.values().map(|backend| &backend.address);
        let shared: BTreeSet<_> = wanted.filter(|address| address.is_some() && leaving.contains(address)).collect();
        self.leaving.iter().filter(|(_, old)| shared.contains(&old.address)).map(|(key, _)| key.clone()).collect()
    }

    fn rerank(&mut self, key: &BackendKey, from: Option<Rank>, to: Option<Rank>) {
        for (rank, keys) in BACKEND_RANKS.into_iter().zip(&mut self.unfinished).filter(|_| from != to) {
            if from == Some(rank) {
                keys.remove(key);
                // An emptied set would keep its last node, which is larger than a listener.
                if keys.is_empty() {
                    keys.clear();
                }
            } else if to == Some(rank) {
                keys.insert(key.clone());
            }
        }
    }

    fn put_wanted(&mut self, key: BackendKey, backend: Backend) {
        self.asked.doubt(&key.target);
        self.rerank(&key, self.wanted.get(&key).and_then(|old| old.rank()), backend.rank());
        self.wanted.insert(key, Arc::new(backend));
    }

    fn take_wanted(&mut self, key: &BackendKey) -> Option<Arc<Backend>> {
        let backend = self.wanted.remove(key)?;
        self.asked.doubt(&key.target);
        self.rerank(key, backend.rank(), None);
        Some(backend)
    }

    pub(super) fn take_leaving(&mut self, key: &BackendKey) -> Option<Arc<Backend>> {
        let backend = self.leaving.remove(key);
        if self.leaving.is_empty() {
            self.leaving.clear();
        }
        backend
    }

    /// `change` leaves the backend's spec alone.
    pub(super) fn change(&mut self, key: &BackendKey, change: impl FnOnce(&mut Backend)) {
        if let Some(backend) = self.wanted.get_mut(key).map(Arc::make_mut) {
            let from = backend.rank();
            change(backend);
            let to = backend.rank();
            self.rerank(key, from, to);
        } else if let Some(backend) = self.leaving.get_mut(key) {
            change(Arc::make_mut(backend));
        }
    }

    pub(super) fn join(&mut self, key: BackendKey, spec: &BackendSpec, id: String, seq: Seq) {
        let is_unchanged = self.wanted.get(&key).is_some_and(|known| known.spec.registers_like(spec));
        // Most are registered alike, and share one spec.
        let neighbour = self.wanted.get_prev(&key).or_else(|| self.wanted.get_next(&key));
        let shared = neighbour.map(|(_, its)| &its.spec).filter(|its| ***its == *spec);
        let spec = shared.cloned().unwrap_or_else(|| Arc::new(spec.clone()));
        let mut backend = match self.take_wanted(&key).or_else(|| self.take_leaving(&key)) {
            Some(known) => Backend { spec, ..Arc::unwrap_or_clone(known) },
            None => Backend::new(&key.target, spec, id, seq),
        };
        if !is_unchanged {
            backend.revise(seq);
        }
        self.put_wanted(key, backend);
    }

    /// They join as wanted, or else only so that they are removed.
    pub(super) fn adopt(&mut self, adopted: &[AdoptedBackend], are_wanted: bool, seq: Seq) {
        for AdoptedBackend { key, spec, id, address, injected, registered } in adopted.iter().cloned() {
            let backend = Backend {
                spec: Arc::new(spec),
                id: id.into(),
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
        let stray = Backend::new(&target, Arc::default(), id, seq);
        self.leaving.insert(BackendKey { claim, target }, Arc::new(stray));
    }

    /// Drops a backend without a word to the driver.
    pub(super) fn forget(&mut self, key: &BackendKey) {
        self.take_wanted(key);
        self.take_leaving(key);
    }

    /// None counts as having served, so none is kept for a successor.
    pub(super) fn forget_confirmations(&mut self) {
        for key in self.wanted.clone().keys() {
            self.change(key, |backend| backend.confirmed = None);
        }
    }

    /// Has every wanted backend registered again.
    pub(super) fn revise_all(&mut self, seq: Seq) {
        for key in self.wanted.clone().keys() {
            self.change(key, |backend| backend.revise(seq));
        }
    }
}
