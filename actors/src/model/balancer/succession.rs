//! A listener is never left empty for nothing: a backend that still serves stays until one of those
//! that replace it is registered.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Listener;
use crate::model::{BackendSpec, BackendSpecs, Target};

impl Listener {
    /// Whether some of `wanted` are ready for traffic, and none of those is registered yet.
    pub fn awaits_successor(&self, wanted: &BackendSpecs) -> bool {
        let is_ready = |target: &Arc<Target>| wanted.get(target).is_some_and(|spec| !spec.terminating);
        wanted.has_ready()
            && !self.backends.wanted.iter().any(|(key, backend)| backend.registered && is_ready(&key.target))
    }

    /// The `wanted` backends and, until a ready one of them is registered, the old ones that still serve.
    /// Those old ones are also returned by themselves.
    pub(super) fn with_predecessors(
        &self,
        mut wanted: Arc<BackendSpecs>,
        still_serving: &BTreeSet<Arc<Target>>,
    ) -> (Arc<BackendSpecs>, Vec<Arc<Target>>) {
        if still_serving.is_empty() || !self.awaits_successor(&wanted) {
            return (wanted, Vec::new());
        }
        let is_ready = |target: &Arc<Target>| wanted.get(target).is_some_and(|spec| !spec.terminating);
        let Some(successor) = wanted.targets().find(|target| is_ready(target)).cloned() else {
            return (wanted, Vec::new());
        };

        // A backend in a third namespace may be going because that namespace has withdrawn its consent.
        let is_near =
            |namespace| namespace == self.grant.owner.claim.namespace() || Some(namespace) == successor.namespace();
        let mut predecessors = Vec::new();
        for (key, backend) in &self.backends.wanted {
            let has_served = backend.confirmed.is_some() && still_serving.contains(&key.target);
            if has_served && !is_ready(&key.target) && key.target.namespace().is_none_or(is_near) {
                predecessors.push((key.target.clone(), BackendSpec::clone(&backend.spec)));
            }
        }
        let kept = predecessors.iter().map(|(target, _)| target.clone()).collect();
        if !predecessors.is_empty() {
            let wanted = Arc::make_mut(&mut wanted);
            predecessors.into_iter().for_each(|(target, spec)| wanted.insert(target, spec));
            wanted.change(&successor, |spec| spec.successor = true);
        }
        (wanted, kept)
    }
}
