use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::reconcile::door::Door;
use crate::reconcile::restores::Provenance;

/// How Berth was started.
#[derive(Clone, Default)]
pub struct Settings {
    /// Berth's own namespace.
    pub namespace: String,
    /// Where the pods of the node agents are.
    pub agent_namespace: String,
    /// The folder of the log. A dry run has none, since it must leave that folder as it is.
    pub data_dir: Option<PathBuf>,
    /// How long a cloud's own controller may take to make a listener.
    pub listener_grace: Duration,
    /// Set once this Berth leads.
    provenance: OnceLock<Provenance>,
    /// Likewise.
    has_recovered: OnceLock<bool>,
    doors: Vec<Arc<dyn Door>>,
    /// The kinds of subject, each with its door. Whatever the log holds of other kinds is frozen.
    kinds: Vec<(&'static str, Arc<dyn Door>)>,
}

impl Settings {
    pub fn new(
        namespace: String,
        data_dir: Option<PathBuf>,
        listener_grace: Duration,
        doors: Vec<Arc<dyn Door>>,
    ) -> Self {
        let mut kinds = Vec::new();
        for door in &doors {
            kinds.extend(door.kinds().into_iter().map(|kind| (kind, door.clone())));
        }
        Self { namespace, data_dir, listener_grace, doors, kinds, ..Self::default() }
    }

    pub fn with_agents_in(self, agent_namespace: String) -> Self {
        Self { agent_namespace, ..self }
    }

    pub fn begin_leading(&self, provenance: Provenance, has_recovered: bool) {
        self.provenance.get_or_init(|| provenance);
        self.has_recovered.get_or_init(|| has_recovered);
    }

    /// Whether this start found the log lost or behind.
    pub fn has_recovered(&self) -> bool {
        self.has_recovered.get() == Some(&true)
    }

    pub fn provenance(&self) -> &Provenance {
        static UNKNOWN: Provenance = Provenance { mark: String::new(), log: String::new() };
        self.provenance.get().unwrap_or(&UNKNOWN)
    }

    pub fn is_dry_run(&self) -> bool {
        self.data_dir.is_none()
    }

    pub fn doors(&self) -> impl Iterator<Item = &Arc<dyn Door>> {
        self.doors.iter()
    }

    /// Whether a door serves subjects of this kind.
    pub fn serves(&self, kind: &str) -> bool {
        self.door_of(kind).is_some()
    }

    pub fn door_of(&self, kind: &str) -> Option<&Arc<dyn Door>> {
        self.kinds.iter().find(|(known, _)| *known == kind).map(|(_, door)| door)
    }

    pub(super) fn kinds(&self) -> Vec<&'static str> {
        self.kinds.iter().map(|(kind, _)| *kind).collect()
    }
}
