use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{ApiError, Resource};

/// The kinds whose cache may be stale, since their watch has failed and has not started again.
#[derive(Clone, Default)]
pub struct FailingWatches(Arc<Mutex<BTreeMap<&'static str, String>>>);

impl FailingWatches {
    /// A kind, and why it cannot be watched.
    pub fn first(&self) -> Option<String> {
        self.0.lock().values().next().cloned()
    }

    pub(super) fn note_failure(&self, resource: &Resource, error: &ApiError) {
        self.0.lock().insert(resource.id, format!("{}: {error}", resource.qualified()));
    }

    pub(super) fn note_success(&self, resource: &Resource) {
        self.0.lock().remove(resource.id);
    }
}
