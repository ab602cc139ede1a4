//! Tells the history what is wrong now, and whether this Berth can know.

use std::sync::Arc;

use berth_actors::model::KnownProblem;

use super::health::Health;
use crate::history::{Diagnosis, Peers};
use crate::reconcile::objects::Shared;

pub struct LiveDiagnosis {
    pub health: Arc<Health>,
    pub shared: Arc<Shared>,
}

impl Diagnosis for LiveDiagnosis {
    fn live_problems(&self) -> Option<Vec<KnownProblem>> {
        let own = self.health.known_problem().into_iter();
        self.health.is_acting().then(|| own.chain(self.shared.live_problems()).collect())
    }

    fn doubt(&self) -> Option<String> {
        if let Some(standby) = self.peers().filter(|peers| peers.is_standby) {
            return (!standby.is_in_step).then_some(standby.summary);
        }
        let cut_off = || Some(format!("Berth cannot watch {}", self.shared.failing_watches.first()?));
        self.health.why_idle().or_else(cut_off)
    }

    fn peers(&self) -> Option<Peers> {
        self.health.peer_status.get().map(|status| status.peers())
    }
}
