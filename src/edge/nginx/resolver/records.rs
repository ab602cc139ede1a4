//! What a resolver answers from.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::wire;
use crate::edge::nginx::upstreams::{Upstream, Upstreams};

#[derive(Clone)]
pub struct Records {
    /// The upstreams that the worker's configuration has it ask about.
    pub names: Arc<BTreeSet<String>>,
    pub upstreams: watch::Receiver<Upstreams>,
    pub replaced: CancellationToken,
    pub retired: CancellationToken,
}

impl Records {
    /// A retired resolver names no backend, since the worker would not hear of its removal.
    pub fn upstream(&self, name: &str) -> Upstream {
        let upstream = self.upstreams.borrow().get(name);
        if self.retired.is_cancelled() { Upstream { weights: Arc::default(), ..upstream } } else { upstream }
    }

    /// With 0, nginx asks again after one second, which is the soonest that it can.
    pub fn time_to_live(&self) -> u32 {
        if self.retired.is_cancelled() { wire::FOREVER } else { 0 }
    }
}
