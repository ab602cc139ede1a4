//! What a listener's claim last asked for.

use std::sync::Arc;

use imbl::OrdSet;

use crate::model::{BackendSpecs, Target};

/// It only saves work, and is no part of the state.
#[derive(Clone, Debug, Default)]
pub(super) struct Asked(pub Option<Arc<Known>>);

#[derive(Clone, Debug)]
pub(super) struct Known {
    pub specs: Arc<BackendSpecs>,
    /// The listener has just these specs, but perhaps for these targets.
    pub in_doubt: OrdSet<Arc<Target>>,
}

impl PartialEq for Asked {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Asked {}

impl Asked {
    /// Call this for each target that joins, leaves or gets another spec.
    pub(super) fn doubt(&mut self, target: &Arc<Target>) {
        if let Some(known) = &mut self.0 {
            Arc::make_mut(known).in_doubt.insert(target.clone());
        }
    }
}
