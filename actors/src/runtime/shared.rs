//! What all actors have in common.

use std::sync::Arc;

use tokio::time::Instant;

use super::busy::Unfinished;
use super::{Journal, View};
use crate::model::{Entry, Millis, Stream};
use crate::{Commit, Driver};

/// Hears of what is on disk. It runs inside the actor, so it must not block.
pub trait Observer: Send + Sync + 'static {
    /// A commit without entries follows a rebuild: commits may have been missed, and mail lost.
    fn committed(&self, commit: &Commit);

    /// These entries belong to no pool or balancer, and are on their way to disk.
    fn noted(&self, _entries: &[Entry]) {}

    /// An actor panicked and is being rebuilt from the log.
    fn panicked(&self, _stream: &Stream) {}
}

pub(super) struct Shared {
    pub journal: Journal,
    pub view: Arc<View>,
    pub driver: Arc<dyn Driver>,
    pub observer: Arc<dyn Observer>,
    pub unfinished: Unfinished,
    pub started: Instant,
}

impl Shared {
    /// The time by a clock that is never set, for waits.
    pub(super) fn steady_now(&self) -> Millis {
        self.started.elapsed().as_millis() as Millis
    }
}
