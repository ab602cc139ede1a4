//! Tells `why` and the console what is wrong that the log does not say.

use std::sync::Arc;

use super::health::Health;
use crate::history::{Diagnosis, LiveProblem, Peers};
use crate::reconcile::sources::Shared;

pub struct InventoryReport {
    pub health: Arc<Health>,
    pub shared: Arc<Shared>,
}

impl Diagnosis for InventoryReport {
    fn live_problems(&self) -> Vec<LiveProblem> {
        let own = self.health.trouble().map(|it| LiveProblem {
            reason: it.reason.into(),
            message: it.message,
            ..LiveProblem::default()
        });
        own.into_iter().chain(self.shared.live_problems()).collect()
    }

    fn peers(&self) -> Option<Peers> {
        self.health.standing.get().map(|standing| standing.peers())
    }
}
