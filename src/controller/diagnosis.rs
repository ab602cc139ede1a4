//! Tells `why` and the console what is wrong that the log does not say.

use std::sync::Arc;

use super::health::Health;
use crate::history::{Diagnosis, LiveProblem, Peers};
use crate::reconcile::objects::Shared;

pub struct LiveDiagnosis {
    pub health: Arc<Health>,
    pub shared: Arc<Shared>,
}

impl Diagnosis for LiveDiagnosis {
    fn live_problems(&self) -> Vec<LiveProblem> {
        let own = self.health.problem().map(|problem| LiveProblem {
            reason: problem.reason.into(),
            message: problem.message,
            ..LiveProblem::default()
        });
        own.into_iter().chain(self.shared.live_problems()).collect()
    }

    fn peers(&self) -> Option<Peers> {
        self.health.peer_status.get().map(|status| status.peers())
    }
}
