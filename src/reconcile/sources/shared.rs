//! The cache, and what else the reactor shares with status writers and drivers.

use std::collections::HashMap;
use std::sync::Arc;

use berth_actors::ClaimWish;
use berth_actors::model::ObjectRef;
use berth_actors::runtime::View;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{SetOnce, watch};

use super::dependencies::Dependencies;
use super::{Reader, Settings};
use crate::cluster::{Change, Cluster, Recent, Resource};
use crate::history::Fault;
use crate::reconcile::status::Env;

pub(super) type Claims = Vec<(ObjectRef, ClaimWish)>;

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
    /// Changes when a balancer's settings do.
    pub reconfigured: watch::Sender<()>,
    /// Set once the first wishes are sent.
    pub env: SetOnce<Arc<Env>>,
    singletons: Mutex<http::Extensions>,
}

impl Shared {
    pub fn new(settings: Settings) -> Arc<Self> {
        let (view, cache, recent, versions, reconfigured, env, singletons) = Default::default();
        Arc::new(Self { settings, view, cache, recent, versions, reconfigured, env, singletons })
    }

    /// The one value of its type, for a driver whose pools share something.
    pub fn singleton<T: Send + Sync + 'static>(&self, make: impl FnOnce() -> Arc<T>) -> Arc<T> {
        self.singletons.lock().get_or_insert_with(make).clone()
    }

    pub fn read<T>(&self, read: impl FnOnce(&Reader) -> T) -> T {
        read(&Reader::new(&self.cache.read().cluster, &self.view, &self.settings, None))
    }

    /// What is wrong with the objects of every door, the worst first.
    pub fn faults(&self) -> Vec<Fault> {
        let cluster = &self.cache.read().cluster;
        let reader = Reader::new(cluster, &self.view, &self.settings, None);
        let mut faults: Vec<_> = self.settings.doors().flat_map(|door| door.faults(cluster, &reader)).collect();
        faults.sort_by_key(|fault| fault.severity);
        faults
    }
}
