//! One change on its way through an instance's queue.

use tokio::sync::oneshot;

use super::{Handle, Place};
use crate::drivers::cloud_common::Result;

#[derive(Default)]
pub struct Applied {
    /// Of a new listener.
    pub handle: Option<Handle>,
    pub unenforced: Vec<String>,
}

pub(super) struct Job<T> {
    pub place: Place,
    pub change: T,
    pub reply: oneshot::Sender<Result<Applied>>,
}

impl<T> Job<T> {
    pub fn finish(self, result: Result<Applied>) {
        // Its caller may have stopped waiting.
        let _ = self.reply.send(result);
    }
}
