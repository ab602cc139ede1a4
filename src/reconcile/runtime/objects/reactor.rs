//! The task that keeps the cache, and runs the doors on the subjects that a change concerns.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_actors::Desired;
use berth_actors::model::{ObjectRef, Seen};
use berth_actors::runtime::Engine;
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::Instant;

use super::evaluate::{Occasion, evaluate};
use super::inlet::{Apply, Inlet, Message};
use super::shared::{Cache, Shared, Watched};
use crate::cluster::watch::{Update, Watch};
use crate::cluster::{Body, Change, Cluster, Gate, PODS, POOLS, SERVICES, Table};
use crate::reconcile::dependencies::Key;
use crate::reconcile::queue::{Queue, Task};
use crate::support::now;

/// Watches wait when this many updates are unread.
const BACKLOG: usize = 1024;
/// The reactor wakes this often, and takes a much longer gap for a pause of the whole process.
const HEARTBEAT: Duration = Duration::from_millis(250);
const PAUSE: Duration = Duration::from_millis(750);
/// After a pause it reads until the watches have been quiet for this long, or for `MAX_CATCH_UP`.
const QUIET: Duration = Duration::from_millis(200);
const MAX_CATCH_UP: Duration = Duration::from_secs(2);

/// Gives every object of one table.
type Everything = Box<dyn Fn(&mut Cluster) -> Vec<Change> + Send + Sync>;

/// One of the reactor's watches.
struct RunningWatch {
    kind: &'static str,
    restart: Arc<Notify>,
    everything: Everything,
}

pub struct Reactor {
    shared: Arc<Shared>,
    queue: Arc<Queue>,
    inlet: Inlet,
    messages: mpsc::UnboundedReceiver<Message>,
    backlog: Arc<Semaphore>,
    watches: Vec<RunningWatch>,
    unlisted: BTreeSet<&'static str>,
    /// Watches that were told to start again, and whose lists do not count until they have.
    restarting: BTreeSet<&'static str>,
    kinds: Vec<&'static str>,
}

impl Reactor {
    pub fn new(shared: Arc<Shared>, queue: Arc<Queue>) -> Self {
        let (inlet, messages) = Inlet::new();
        let kinds = shared.settings.kinds();
        Self {
            shared,
            queue,
            inlet,
            messages,
            backlog: Arc::new(Semaphore::new(BACKLOG)),
            watches: Vec::new(),
            unlisted: BTreeSet::new(),
            restarting: BTreeSet::new(),
            kinds,
        }
    }

    pub fn own_namespace(&self) -> &str {
        &self.shared.settings.namespace
    }

    pub fn inlet(&self) -> Inlet {
        self.inlet.clone()
    }

    /// Returns the task that keeps `table` up to date. No door runs until it has listed.
    pub fn watch<T: Body>(
        &mut self,
        watch: Watch,
        table: impl Fn(&mut Cluster) -> &mut Table<T> + Copy + Send + Sync + 'static,
    ) -> futures::future::BoxFuture<'static, ()> {
        let resource = watch.resource;
        let kind = resource.id;
        self.unlisted.insert(kind);
        let restart = Arc::new(Notify::new());
        let own_inlet = self.inlet.clone();
        let everything = Box::new(move |cluster: &mut Cluster| table(cluster).as_added());
        self.watches.push(RunningWatch { kind, restart: restart.clone(), everything });
        let shared = self.shared.clone();
        let inlet = self.inlet.clone();
        let backlog = self.backlog.clone();
        let send = move |update: Update<T>| {
            let is_list = matches!(update, Update::Listed(..) | Update::Unavailable(_));
            let (version, apply) = prepare(update, table, &shared);
            let inlet = inlet.clone();
            let backlog = backlog.clone();
            async move {
                if let Ok(permit) = backlog.acquire().await {
                    // The reactor gives it back once it has read the update.
                    permit.forget();
                }
                inlet.send(Message::Update { resource, version, is_list, apply });
            }
        };
        Box::pin(async move {
            loop {
                tokio::select! {
                    () = watch.clone().run(send.clone()) => return,
                    () = restart.notified() => own_inlet.send(Message::Restarted(kind)),
                }
            }
        })
    }

    /// Keeps the cache up to date, and decides nothing. It may be cancelled.
    pub async fn stay_warm(&mut self, on_listed: impl Fn()) -> Infallible {
        loop {
            self.absorb().await;
            if self.unlisted.is_empty() {
                on_listed();
            }
        }
    }

    /// Has each kind listed again whose cache is older than the last leader's was, or every kind if that is
    /// not known. Otherwise a claim that only the leader saw would look deleted, and lose its port.
    pub async fn catch_up(&mut self, reached: Option<&BTreeMap<String, u64>>) {
        let versions = self.shared.versions.subscribe();
        let is_behind = |watch: &&RunningWatch| {
            let own = versions.borrow().get(watch.kind).copied();
            reached.is_none_or(|reached| own < reached.get(watch.kind).copied().filter(|version| *version > 0))
        };
        let deadline = Instant::now() + QUIET;
        while reached.is_some() && self.watches.iter().any(|watch| is_behind(&watch)) {
            if tokio::time::timeout_at(deadline, self.absorb()).await.is_err() || deadline.elapsed() > Duration::ZERO {
                break;
            }
        }
        for watch in self.watches.iter().filter(is_behind) {
            self.restarting.insert(watch.kind);
            watch.restart.notify_one();
        }
    }

    async fn absorb(&mut self) {
        let shared = self.shared.clone();
        let mut messages = Vec::new();
        self.messages.recv_many(&mut messages, BACKLOG).await;
        self.apply(&mut shared.cache.write(), messages);
    }

    /// Fills the cache until every watch has listed.
    pub async fn list(&mut self) -> Listed {
        while !self.unlisted.is_empty() || !self.restarting.is_empty() {
            self.absorb().await;
        }
        let cluster = &mut self.shared.cache.write().cluster;
        Listed(self.watches.iter().flat_map(|watch| (watch.everything)(cluster)).collect())
    }

    /// After a pause, the watches retell all that happened meanwhile. Only where it led is acted on.
    async fn receive(&mut self) -> Vec<Message> {
        let mut messages = Vec::new();
        let mut was_paused = false;
        while messages.is_empty() && !was_paused {
            let asleep = Instant::now();
            let _ = tokio::time::timeout(HEARTBEAT, self.messages.recv_many(&mut messages, BACKLOG)).await;
            was_paused = asleep.elapsed() > PAUSE;
        }
        let awake = Instant::now();
        while was_paused && awake.elapsed() < MAX_CATCH_UP {
            if tokio::time::timeout(QUIET, self.messages.recv_many(&mut messages, BACKLOG)).await.is_err() {
                break;
            }
        }
        messages
    }

    /// Sends the first desired state, all at once.
    pub fn open(&mut self, Listed(changes): Listed, engine: &Engine) {
        let shared = self.shared.clone();
        let mut cache = shared.cache.write();
        let subjects = changes.iter().filter(|change| self.kinds.contains(&change.object.kind()));
        let mut subjects: BTreeMap<_, _> = subjects.map(|change| (&change.object, Some(change))).collect();
        // A claim can outlive its object, as that of a StatefulSet's pod does.
        let pools = shared.view.pools();
        for claim in pools.iter().flat_map(|pool| pool.claims.keys()) {
            if self.kinds.contains(&claim.kind()) {
                subjects.entry(claim).or_default();
            }
        }
        let awaited = self.await_restored_objects(engine);
        for subject in &awaited {
            subjects.entry(subject).or_default();
        }
        cache.awaited = awaited.clone();
        let dirty = subjects.into_iter().map(|(subject, change)| {
            (subject.clone(), Occasion { seen: seen_at_start(subject, change), changed_pods: Vec::new() })
        });
        let mut news = evaluate(&shared, &self.queue, &mut cache, dirty);
        news.push(Desired::Listed(self.kinds.iter().map(|kind| (*kind).to_owned()).collect()));
        engine.set_desired(news);
        changes.iter().for_each(|change| self.queue_jobs(&cache, change));
    }

    /// The subjects in the log, if a restore may be under way. They stop being awaited when its time is up.
    fn await_restored_objects(&self, engine: &Engine) -> BTreeSet<ObjectRef> {
        let Ok(left) = u64::try_from(engine.world().awaits_objects_until - now()) else { return BTreeSet::new() };
        let inlet = self.inlet.clone();
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_millis(left)).await;
            inlet.send(Message::RestoreEnded);
        });
        let pools = self.shared.view.pools();
        let claimants = pools.iter().flat_map(|pool| pool.claims.keys().map(ObjectRef::object));
        let subjects = claimants.chain(pools.iter().map(|pool| POOLS.object("", &pool.name)));
        subjects.filter(|subject| self.kinds.contains(&subject.kind())).collect()
    }

    pub async fn run(mut self, engine: Engine) {
        let shared = self.shared.clone();
        loop {
            let messages = self.receive().await;
            let mut cache = shared.cache.write();
            let (changes, reconsidered) = self.apply(&mut cache, messages);
            let mut dirty = BTreeMap::<_, Occasion>::new();
            for change in changes.iter().filter(|change| change.matters) {
                let mut subjects = cache.dependencies.affected_by(change);
                if self.kinds.contains(&change.object.kind()) {
                    subjects.insert(change.object.clone());
                }
                if !subjects.is_empty() {
                    let seen = change.seen();
                    for subject in subjects {
                        let occasion = dirty.entry(subject).or_default();
                        occasion.seen = occasion.seen.and(&seen);
                        occasion.changed_pods.extend((change.object.kind() == PODS.id).then(|| change.object.clone()));
                    }
                }
            }
            for subject in reconsidered {
                dirty.entry(subject).or_default();
            }
            let news = evaluate(&shared, &self.queue, &mut cache, dirty);
            if !news.is_empty() {
                engine.set_desired(news);
            }
            changes.iter().for_each(|change| self.queue_jobs(&cache, change));
        }
    }

    fn apply(&mut self, cache: &mut Cache, messages: Vec<Message>) -> (Vec<Change>, Vec<ObjectRef>) {
        let mut changes = Vec::new();
        let mut reconsidered = Vec::new();
        let mut versions = Vec::new();
        self.inlet.mark_read(messages.len());
        for message in messages {
            match message {
                Message::Restarted(kind) => {
                    self.restarting.remove(kind);
                    self.unlisted.insert(kind);
                }
                Message::RestoreEnded => reconsidered.extend(std::mem::take(&mut cache.awaited)),
                Message::Reconsider(subject) => reconsidered.push(subject),
                Message::Recorded(key) => {
                    reconsidered.extend(cache.dependencies.readers_of(&key).cloned());
                    if let Key::Object(pool) = key {
                        reconsidered.push(pool);
                    }
                }
                Message::Update { resource, version, is_list, apply } => {
                    let kind = resource.id;
                    let applied = apply(&mut cache.cluster);
                    // A kind that cannot be read has no version.
                    if version != 0 {
                        cache
                            .watched
                            .entry(kind)
                            .or_insert(Watched { resource, version, objects: 0 })
                            .follow(version, &applied);
                    }
                    changes.extend(applied);
                    if is_list {
                        self.unlisted.remove(kind);
                    }
                    versions.push((kind, version));
                }
            }
        }
        self.backlog.add_permits(versions.len());
        self.shared.versions.send_modify(|reached| reached.extend(versions));
        (changes, reconsidered)
    }

    /// Queues the status jobs that a changed object calls for.
    fn queue_jobs(&self, cache: &Cache, change: &Change) {
        let queue = &self.queue;
        for door in self.shared.settings.doors() {
            door.on_change(queue, cache, change);
        }
        if change.matters {
            let following = queue.followed.lock().affected_by(change);
            following.iter().for_each(|claim| queue.add(Task::Claim, claim));
        }
        let pod = cache.cluster.pods.get(&change.object).and_then(|pod| pod.get());
        if pod.is_some_and(|pod| pod.gate != Gate::NotListed) {
            queue.add(Task::Gate, &change.object);
        }
    }
}

/// The version that an update brings its kind to, and what it does to the cache.
fn prepare<T: Body>(
    update: Update<T>,
    table: impl Fn(&mut Cluster) -> &mut Table<T> + Copy + Send + 'static,
    shared: &Shared,
) -> (u64, Apply) {
    match update {
        Update::Unavailable(why) => {
            (0, Box::new(move |cluster| table(cluster).set_unavailable(Some(why)).into_iter().collect()))
        }
        Update::Listed(objects, version) => {
            let replace = move |cluster: &mut Cluster| {
                let mut changes = table(cluster).replace(objects);
                changes.extend(table(cluster).set_unavailable(None));
                changes
            };
            (version, Box::new(replace))
        }
        Update::Returned(objects, version) => (version, Box::new(move |cluster| table(cluster).put_all(objects))),
        Update::Put(object, raw) => {
            if [PODS.id, SERVICES.id].contains(&object.meta.object.kind()) {
                shared.recent.put(object.meta.object.clone(), object.meta.version, raw);
            }
            (object.meta.version, Box::new(move |cluster| vec![table(cluster).put(object)]))
        }
        Update::Deleted(last) => {
            (last.meta.version, Box::new(move |cluster| table(cluster).delete(&last).into_iter().collect()))
        }
    }
}

fn seen_at_start(subject: &ObjectRef, listed: Option<&Change>) -> Seen {
    let Some(listed) = listed else { return Seen::new(format!("{subject} was missing at start")) };
    let manager = listed.new.as_ref().and_then(|meta| meta.last_manager());
    Seen { what: format!("{subject} was found changed at start").into(), manager }
}

/// Everything in the cache, once every watch has listed.
pub struct Listed(pub Vec<Change>);
