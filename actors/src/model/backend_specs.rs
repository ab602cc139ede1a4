//! The backends that a claim wants behind one port.
//!
//! A copy shares all that it has not changed. So one pod's change makes a new version, and is found again by
//! comparing two versions, without a look at the other pods.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};

use super::packing::in_two_passes;
use super::{BackendSpec, ObjectRef, Protocol, Target};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BackendSpecs {
    all: OrdMap<Arc<Target>, Arc<BackendSpec>>,
    terminating: OrdSet<Arc<Target>>,
}

impl BackendSpecs {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn get(&self, target: &Target) -> Option<&BackendSpec> {
        self.all.get(target).map(Arc::as_ref)
    }

    /// In the order of their targets.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<Target>, &BackendSpec)> {
        self.all.iter().map(|(target, spec)| (target, &**spec))
    }

    pub fn targets(&self) -> impl Iterator<Item = &Arc<Target>> {
        self.all.keys()
    }

    pub fn has_terminating(&self) -> bool {
        !self.terminating.is_empty()
    }

    /// Whether any of them is to get new flows.
    pub fn has_ready(&self) -> bool {
        self.terminating.len() < self.all.len()
    }

    /// The targets on pods of this name.
    pub fn on_pod<'a>(&'a self, name: &'a ObjectRef) -> impl Iterator<Item = &'a Arc<Target>> {
        let first = Target::Pod { pod: name.clone(), uid: "".into(), ip: "".into(), port: 0, protocol: Protocol::Tcp };
        let from_there = self.all.range(Arc::new(first)..).map(|(target, _)| target);
        from_there.take_while(move |target| matches!(&***target, Target::Pod { pod, .. } if pod == name))
    }

    /// The targets that are no pods.
    pub fn others(&self) -> impl Iterator<Item = &Arc<Target>> {
        self.all.keys().rev().take_while(|target| !matches!(***target, Target::Pod { .. }))
    }

    /// The targets that only one of the two has, or that they have with different specs.
    pub(super) fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Arc<Target>> {
        self.all.diff(&other.all).map(|item| match item {
            DiffItem::Add(target, _) | DiffItem::Update { new: (target, _), .. } | DiffItem::Remove(target, _) => {
                target
            }
        })
    }

    pub fn insert(&mut self, target: Arc<Target>, spec: BackendSpec) {
        // Most are registered alike, and share one spec.
        let mut neighbours =
            self.all.get_prev(&target).into_iter().chain(self.all.get_min().map(|(key, it)| (key, it)));
        let spec = neighbours.find(|(_, its)| ***its == spec).map_or_else(|| Arc::new(spec), |(_, its)| its.clone());
        if spec.terminating {
            self.terminating.insert(target.clone());
        } else {
            self.terminating.remove(&target);
        }
        self.all.insert(target, spec);
    }

    /// Changes the target's spec, if it has the target.
    pub fn change(&mut self, target: &Target, change: impl FnOnce(&mut BackendSpec)) {
        if let Some((target, spec)) = self.all.get_key_value(target) {
            let (target, mut spec) = (target.clone(), BackendSpec::clone(spec));
            change(&mut spec);
            self.insert(target, spec);
        }
    }

    pub fn remove(&mut self, target: &Target) {
        self.terminating.remove(target);
        self.all.remove(target);
    }

    pub fn remove_terminating(&mut self) {
        for target in std::mem::take(&mut self.terminating) {
            self.all.remove(&target);
        }
    }

    /// Has the terminating ones get new flows again.
    pub fn revive_terminating(&mut self) {
        for target in self.terminating.clone() {
            self.change(&target, |spec| spec.terminating = false);
        }
    }
}

impl FromIterator<(Arc<Target>, BackendSpec)> for BackendSpecs {
    fn from_iter<I: IntoIterator<Item = (Arc<Target>, BackendSpec)>>(backends: I) -> Self {
        let mut specs = Self::new();
        // Of two for one target, the later one counts.
        let sorted: BTreeMap<_, _> = backends.into_iter().collect();
        in_two_passes(sorted).for_each(|(target, spec)| specs.insert(target, spec));
        specs
    }
}
