//! Counts the work that is under way.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[derive(Clone, Default)]
pub(super) struct Unfinished(Arc<AtomicUsize>);

/// Travels with a message, a commit or a call. A step takes one for what follows from it before it
/// drops its own, so the count does not touch 0 in between.
pub(super) struct Busy(Unfinished);

impl Unfinished {
    pub(super) fn begin(&self) -> Busy {
        self.0.fetch_add(1, SeqCst);
        Busy(self.clone())
    }

    pub(super) fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}
