//! The cache, and what else the reactor shares with status writers.

use std::any::Any;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use berth_actors::DesiredClaim;
use berth_actors::model::{KnownProblem, ObjectRef};
use berth_actors::runtime::View;
use parking_lot::RwLock;
use tokio::sync::watch;

use super::reader::{Kept, Reader};
use super::selection::Selection;
use super::settings::Settings;
use crate::cluster::{Change, Cluster, FailingWatches, Recent, Resource};
use crate::reconcile::dependencies::Dependencies;
use crate::reconcile::refusals::{Refusals, WRITTEN};

/// Above what Berth itself writes into a condition.
const MAX_PROBLEM_BYTES: usize = 2048;

pub(super) type Claims = Vec<(ObjectRef, DesiredClaim)>;

#[derive(Default)]
pub struct Cache {
    pub cluster: Cluster,
    pub dependencies: Dependencies,
    /// The claims that each subject last desired.
    pub claims: HashMap<ObjectRef, Claims>,
    pub watched: HashMap<&'static str, Watched>,
    /// The pools and claimants in the log whose objects may still come from a backup.
    pub(super) awaited: BTreeSet<ObjectRef>,
    kept: HashMap<ObjectRef, Kept>,
    /// The backends that each subject's last run found among pods.
    pub(super) selections: HashMap<ObjectRef, Box<[Selection]>>,
}

impl Cache {
    /// What the subject's door gave to [`Reader::keep`] when it last ran.
    ///
    /// The reactor changes the objects and runs the doors under one hold of the lock, so this always
    /// follows from the objects beside it. It can be behind the log; [`Door::on_desired`] is called when
    /// it has caught up. Where no reactor decides, as on a standby, there is none.
    ///
    /// [`Door::on_desired`]: crate::reconcile::door::Door::on_desired
    pub fn kept<T: Any + Send + Sync>(&self, subject: &ObjectRef) -> Option<Arc<T>> {
        self.kept.get(subject)?.clone().downcast().ok()
    }

    pub(super) fn set_kept(&mut self, subject: &ObjectRef, kept: Option<Kept>) {
        match kept {
            Some(kept) => self.kept.insert(subject.clone(), kept),
            None => self.kept.remove(subject),
        };
    }
}

/// How far the cache has come with one kind.
pub struct Watched {
    pub resource: &'static Resource,
    pub version: u64,
    pub objects: usize,
}

impl Cache {
    /// Counts objects that were put here ahead of their watch.
    pub fn count(&mut self, changes: &[Change]) {
        for change in changes {
            if let Some(watched) = self.watched.get_mut(change.object.kind()) {
                watched.follow(watched.version, std::slice::from_ref(change));
            }
        }
    }
}

impl Watched {
    pub(super) fn follow(&mut self, version: u64, changes: &[Change]) {
        let added = changes.iter().filter(|change| change.old.is_none()).count();
        let removed = changes.iter().filter(|change| change.new.is_none()).count();
        self.version = version;
        self.objects = (self.objects + added).saturating_sub(removed);
    }
}

pub struct Shared {
    pub settings: Settings,
    pub view: Arc<View>,
    /// All desired state that follows from the objects in here has been sent.
    pub cache: RwLock<Cache>,
    pub recent: Recent,
    pub failing_watches: FailingWatches,
    pub refusals: Refusals,
    /// The version that the cache has reached, by kind.
    pub versions: watch::Sender<HashMap<&'static str, u64>>,
}

impl Shared {
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            settings,
            view: Arc::default(),
            cache: RwLock::default(),
            recent: Recent::default(),
            failing_watches: FailingWatches::default(),
            refusals: Refusals::default(),
            versions: watch::Sender::default(),
        })
    }

    pub fn read<T>(&self, read: impl FnOnce(&Reader) -> T) -> T {
        self.read_cache(|_, reader| read(reader))
    }

    /// For what a [`Reader`] does not give, under the same hold of the lock.
    pub fn read_cache<T>(&self, read: impl FnOnce(&Cache, &Reader) -> T) -> T {
        let cache = self.cache.read();
        read(&cache, &Reader::new(&cache.cluster, &self.view, &self.settings, None))
    }

    /// What is wrong with the objects of every door, the worst first.
    pub fn live_problems(&self) -> Vec<KnownProblem> {
        let mut problems: Vec<_> = self.read_cache(|cache, reader| {
            let found = self.settings.doors().flat_map(|door| door.live_problems(&cache.cluster, reader));
            // That condition only repeats a refusal, which is known here even if it cannot be written.
            let found = found.filter(|problem| problem.aspect != WRITTEN).chain(self.refusals.problems());
            found.map(|problem| self.vetted(problem, &cache.cluster)).collect()
        });
        problems.sort_by_key(|problem| problem.severity);
        problems
    }

    /// A tenant can name any pool, and can write some statuses. Neither may fill the log, or become a tag or a label.
    fn vetted(&self, mut problem: KnownProblem, cluster: &Cluster) -> KnownProblem {
        problem.pool.take_if(|pool| cluster.pools.named("", pool).is_none() && self.view.pool(pool).is_none());
        problem
            .balancer
            .take_if(|name| cluster.balancers.named("", name).is_none() && self.view.balancer(name).is_none());
        for text in [&mut problem.aspect, &mut problem.reason, &mut problem.message] {
            text.truncate(text.floor_char_boundary(MAX_PROBLEM_BYTES));
        }
        problem
    }
}
