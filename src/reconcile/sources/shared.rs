//! The cache, and what else the reactor shares with status writers.

use std::collections::HashMap;
use std::sync::Arc;

use berth_actors::DesiredClaim;
use berth_actors::model::ObjectRef;
use berth_actors::runtime::View;
use parking_lot::RwLock;
use tokio::sync::watch;

use super::dependencies::Dependencies;
use super::{Reader, Settings};
use crate::cluster::{Change, Cluster, Recent, Resource, SecretData};
use crate::history::LiveProblem;

pub(super) type Claims = Vec<(ObjectRef, DesiredClaim)>;

#[derive(Default)]
pub struct Cache {
    pub cluster: Cluster,
    pub dependencies: Dependencies,
    /// The claims that each subject last wished for.
    pub claims: HashMap<ObjectRef, Claims>,
    pub watched: HashMap<&'static str, Watched>,
}

/// How far the cache has come with one kind.
pub struct Watched {
    pub resource: &'static Resource,
    pub version: u64,
    pub objects: usize,
}

impl Watched {
    pub(super) fn follow(&mut self, version: u64, changes: &[Change]) {
        let added = changes.iter().filter(|change| change.old.is_none()).count();
        let removed = changes.iter().filter(|change| change.new.is_none()).count();
        (self.version, self.objects) = (version, (self.objects + added).saturating_sub(removed));
    }
}

pub struct Shared {
    pub settings: Settings,
    pub view: Arc<View>,
    /// Every wish that follows from the objects in here has been sent.
    pub cache: RwLock<Cache>,
    pub recent: Recent,
    /// The version that the cache has reached, by kind.
    pub versions: watch::Sender<HashMap<&'static str, u64>>,
}

impl Shared {
    pub fn new(settings: Settings) -> Arc<Self> {
        let (view, cache, recent, versions) = Default::default();
        Arc::new(Self { settings, view, cache, recent, versions })
    }

    /// A Secret of Berth's namespace, or the credentials that a door's flags give under that name.
    pub fn secret(&self, name: &str) -> Result<Arc<SecretData>, String> {
        if let Some(from_flags) = self.settings.doors().find_map(|door| door.secret(name)) {
            return from_flags;
        }
        let namespace = &self.settings.namespace;
        let cache = self.cache.read();
        let secret = cache.cluster.secrets.named(namespace, name).and_then(|secret| secret.get());
        secret.map(|secret| secret.0.clone()).ok_or_else(|| format!("there is no Secret {namespace}/{name}"))
    }

    pub fn read<T>(&self, read: impl FnOnce(&Reader) -> T) -> T {
        read(&Reader::new(&self.cache.read().cluster, &self.view, &self.settings, None))
    }

    /// What is wrong with the objects of every door, the worst first.
    pub fn live_problems(&self) -> Vec<LiveProblem> {
        let cluster = &self.cache.read().cluster;
        let reader = Reader::new(cluster, &self.view, &self.settings, None);
        let mut faults: Vec<_> = self.settings.doors().flat_map(|door| door.live_problems(cluster, &reader)).collect();
        faults.sort_by_key(|fault| fault.severity);
        faults
    }
}
