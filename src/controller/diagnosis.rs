//! Tells `why` and the console what is wrong that the log does not say.

use std::sync::Arc;

use super::health::Health;
use crate::history::{Diagnosis, Fault, Peers};
use crate::reconcile::sources::Shared;

pub struct InventoryReport {
    pub health: Arc<Health>,
    pub shared: Arc<Shared>,
}

impl Diagnosis for InventoryReport {
    fn faults(&self) -> Vec<Fault> {
        let own =
            self.health.trouble().map(|it| Fault { reason: it.reason.into(), message: it.message, ..Fault::default() });
        own.into_iter().chain(self.shared.faults()).collect()
    }

    fn peers(&self) -> Option<Peers> {
        self.health.standing.get().map(|standing| standing.peers())
    }
}
