//! How the backends that a claim wants differ from those that it has.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::asked::{Asked, Known};
use super::{BackendKey, Backends, Balancer};
use crate::model::{BackendSpec, BackendSpecs, ListenerKey, ObjectRef, Target};

#[derive(Default)]
pub(super) struct Change {
    pub joined: Vec<(Arc<Target>, BackendSpec)>,
    pub left: Vec<Arc<Target>>,
}

impl Change {
    pub(super) fn between(recorded: &Backends, claim: &ObjectRef, wanted: &BackendSpecs) -> Self {
        let Some(known) = &recorded.asked.0 else { return Self::among_all(recorded, claim, wanted) };
        let mut change = Self::default();
        for target in known.specs.differences(wanted).chain(&known.in_doubt).collect::<BTreeSet<_>>() {
            let had = recorded.wanted.get(&BackendKey { claim: claim.clone(), target: target.clone() });
            match (had.map(|backend| &*backend.spec), wanted.get(target)) {
                (had, Some(spec)) if had != Some(spec) => change.joined.push((target.clone(), spec.clone())),
                (Some(_), None) => change.left.push(target.clone()),
                _ => {}
            }
        }
        change
    }

    fn among_all(recorded: &Backends, claim: &ObjectRef, wanted: &BackendSpecs) -> Self {
        let mut change = Self::default();
        let mut wanted = wanted.iter().peekable();
        // Both are in the order of their targets, so one walk compares them.
        for (key, backend) in recorded.of(claim) {
            while let Some((target, spec)) = wanted.next_if(|(target, _)| **target < key.target) {
                change.joined.push((target.clone(), spec.clone()));
            }
            match wanted.next_if(|(target, _)| **target == key.target) {
                Some((_, spec)) if *spec == *backend.spec => {}
                Some((target, spec)) => change.joined.push((target.clone(), spec.clone())),
                None => change.left.push(key.target.clone()),
            }
        }
        change.joined.extend(wanted.map(|(target, spec)| (target.clone(), spec.clone())));
        change
    }

    pub(super) fn is_empty(&self) -> bool {
        self.joined.is_empty() && self.left.is_empty()
    }
}

impl Balancer {
    /// Notes what a listener's claim wants, so that its next wish is compared only where it differs from this one.
    pub(crate) fn note_asked(self: &mut Arc<Self>, key: &ListenerKey, specs: Arc<BackendSpecs>) {
        let Some(listener) = self.listeners.get(key) else { return };
        let is_worthless = match &listener.backends.asked.0 {
            Some(known) => known.in_doubt.is_empty() && Arc::ptr_eq(&known.specs, &specs),
            None => specs.len() < 2,
        };
        if is_worthless {
            return;
        }
        let Change { joined, left } = Change::between(&listener.backends, &listener.grant.owner.claim, &specs);
        let in_doubt = joined.into_iter().map(|(target, _)| target).chain(left).collect();
        let asked = Asked(Some(Arc::new(Known { specs, in_doubt })));
        Arc::make_mut(self).change_listener(key, |listener| listener.backends.asked = asked);
    }
}
