//! The task that keeps the cache, and runs the sources that a change concerns.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use berth_actors::model::{BalancerEvent, Event, ObjectRef, PoolEvent, Seen};
use berth_actors::runtime::Engine;
use berth_actors::{Commit, Desired, State};
use tokio::sync::{Notify, Semaphore, mpsc};

use super::dependencies::Key;
use super::shared::{Cache, Claims, Shared, Watched};
use super::{Reader, old_backends};
use crate::cluster::watch::{Update, Watch};
use crate::cluster::{Body, Change, Cluster, PODS, POOLS, Resource, SERVICES, Table};
use crate::reconcile::limits;
use crate::reconcile::status::{self, Queue};

/// Watches wait when this many updates are unread.
const BACKLOG: usize = 1024;
/// The reactor wakes this often, and takes a much longer gap for a pause of the whole process.
const HEARTBEAT: Duration = Duration::from_millis(250);
const PAUSE: Duration = Duration::from_millis(750);
/// After a pause it reads until the watches have been quiet for this long, or for `MAX_CATCH_UP`.
const QUIET: Duration = Duration::from_millis(200);
const MAX_CATCH_UP: Duration = Duration::from_secs(2);

type Apply = Box<dyn FnOnce(&mut Cluster) -> Vec<Change> + Send>;
/// Gives every object of one table.
type Everything = Box<dyn Fn(&mut Cluster) -> Vec<Change> + Send + Sync>;

enum Message {
    Update {
        resource: &'static Resource,
        version: u64,
        is_list: bool,
        apply: Apply,
    },
    /// The watch of this kind has started again, and will list.
    Restarted(&'static str),
    /// Something that a subject reads outside the cache has changed.
    Reconsider(ObjectRef),
    /// Something in the log has changed, which subjects may have read.
    Recorded(Key),
}

/// The way into the reactor.
#[derive(Clone)]
pub struct Inlet {
    messages: mpsc::UnboundedSender<Message>,
    unread: Arc<AtomicUsize>,
}

impl Inlet {
    pub fn reconsider(&self, subject: ObjectRef) {
        self.send(Message::Reconsider(subject));
    }

    /// Has the subjects run again that read what `commit` changed.
    pub fn recorded(&self, commit: &Commit) {
        let events = || commit.entries.iter().map(|entry| &entry.event);
        match &commit.state {
            State::Pool(pool) => {
                let events: Vec<_> = events()
                    .filter_map(|event| if let Event::Pool(_, event) = event { Some(event) } else { None })
                    .collect();
                for claim in events.iter().filter(|event| changes_requests(event)).filter_map(|event| event.claim()) {
                    self.reconsider(claim.object());
                }
                if changes_pool(&events, pool.balancers.len()) {
                    self.send(Message::Recorded(Key::Object(POOLS.object("", &pool.name))));
                }
            }
            State::Balancer(balancer) => {
                if events().any(changes_balancer) {
                    self.send(Message::Recorded(Key::Balancer(balancer.name.clone())));
                }
                let registered = events().filter_map(|event| match event {
                    Event::Balancer(_, BalancerEvent::BackendRegistered { backend, .. }) => Some(&backend.claim),
                    _ => None,
                });
                for claim in registered.filter(|_| balancer.spec.is_pooled()).collect::<BTreeSet<_>>() {
                    self.send(Message::Recorded(Key::Registered(claim.clone())));
                }
            }
        }
    }

    fn send(&self, message: Message) {
        self.unread.fetch_add(1, Ordering::Relaxed);
        // The reactor only ends with the process.
        let _ = self.messages.send(message);
    }

    /// Ask while holding the cache's lock: the reactor holds it until it has acted on what it read.
    pub fn unread(&self) -> usize {
        self.unread.load(Ordering::Relaxed)
    }
}

/// Whether [`Reader::held`] may now give something else.
fn changes_requests(event: &PoolEvent) -> bool {
    use PoolEvent::*;
    !matches!(
        event,
        PoolsCompared { .. }
            | NumbersChosen { .. }
            | CapacitySeen { .. }
            | Reserved { .. }
            | Waiting { .. }
            | Answered { refusal: None, .. }
    )
}

/// Every claim reads its pool, so only the pool's first and last balancer count as a change.
fn changes_pool(events: &[&PoolEvent], balancers: usize) -> bool {
    let added = events.iter().filter(|event| matches!(event, PoolEvent::Added { .. })).count();
    events.iter().any(|event| match event {
        PoolEvent::Configured { .. } | PoolEvent::Recovered { .. } | PoolEvent::Closed {} => true,
        PoolEvent::Added { .. } | PoolEvent::Removed { .. } => balancers == added,
        _ => false,
    })
}

fn changes_balancer(event: &Event) -> bool {
    match event {
        Event::Balancer(_, BalancerEvent::DriverFailed { op, .. }) => op.is_about_balancer(),
        Event::Balancer(_, event) => !event.is_about_backends(),
        _ => false,
    }
}

/// One of the reactor's watches.
struct Source {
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
    sources: Vec<Source>,
    unlisted: BTreeSet<&'static str>,
    /// Watches that were told to start again, and whose lists do not count until they have.
    restarting: BTreeSet<&'static str>,
    kinds: Vec<&'static str>,
}

impl Reactor {
    pub fn new(shared: Arc<Shared>, queue: Arc<Queue>) -> Self {
        let (sender, messages) = mpsc::unbounded_channel();
        let (backlog, kinds) = (Arc::new(Semaphore::new(BACKLOG)), shared.settings.kinds());
        Self {
            shared,
            queue,
            inlet: Inlet { messages: sender, unread: Arc::default() },
            messages,
            backlog,
            sources: Vec::new(),
            unlisted: BTreeSet::new(),
            restarting: BTreeSet::new(),
            kinds,
        }
    }

    pub fn inlet(&self) -> Inlet {
        self.inlet.clone()
    }

    /// Returns the task that keeps `table` up to date. No source runs until it has listed.
    pub fn watch<T: Body>(
        &mut self,
        watch: Watch,
        table: impl Fn(&mut Cluster) -> &mut Table<T> + Copy + Send + Sync + 'static,
    ) -> futures::future::BoxFuture<'static, ()> {
        let (resource, kind) = (watch.resource, watch.resource.id);
        self.unlisted.insert(kind);
        let (restart, own_inlet) = (Arc::new(Notify::new()), self.inlet.clone());
        let everything = Box::new(move |cluster: &mut Cluster| table(cluster).as_added());
        self.sources.push(Source { kind, restart: restart.clone(), everything });
        let (shared, inlet, backlog) = (self.shared.clone(), self.inlet.clone(), self.backlog.clone());
        let send = move |update: Update<T>| {
            let is_list = matches!(update, Update::Listed(..) | Update::Unavailable(_));
            let (version, apply): (u64, Apply) = match update {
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
                Update::Returned(objects, version) => {
                    (version, Box::new(move |cluster| table(cluster).put_all(objects)))
                }
                Update::Put(object, raw) => {
                    if [PODS.id, SERVICES.id].contains(&kind) {
                        shared.recent.put(object.meta.object.clone(), object.meta.version, raw);
                    }
                    (object.meta.version, Box::new(move |cluster| vec![table(cluster).put(object)]))
                }
                Update::Deleted(last) => {
                    (last.meta.version, Box::new(move |cluster| table(cluster).delete(&last).into_iter().collect()))
                }
            };
            let (inlet, backlog) = (inlet.clone(), backlog.clone());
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
        let is_behind = |source: &&Source| {
            let own = versions.borrow().get(source.kind).copied();
            reached.is_none_or(|reached| own < reached.get(source.kind).copied().filter(|version| *version > 0))
        };
        let deadline = tokio::time::Instant::now() + QUIET;
        while reached.is_some() && self.sources.iter().any(|source| is_behind(&source)) {
            if tokio::time::timeout_at(deadline, self.absorb()).await.is_err() || deadline.elapsed() > Duration::ZERO {
                break;
            }
        }
        for source in self.sources.iter().filter(is_behind) {
            self.restarting.insert(source.kind);
            source.restart.notify_one();
        }
    }

    async fn absorb(&mut self) {
        let (mut messages, shared) = (Vec::new(), self.shared.clone());
        self.messages.recv_many(&mut messages, BACKLOG).await;
        self.apply(&mut shared.cache.write(), messages);
    }

    /// Fills the cache until every watch has listed.
    pub async fn list(&mut self) -> Listed {
        while !self.unlisted.is_empty() || !self.restarting.is_empty() {
            self.absorb().await;
        }
        let cluster = &mut self.shared.cache.write().cluster;
        Listed(self.sources.iter().flat_map(|source| (source.everything)(cluster)).collect())
    }

    /// After a pause, the watches retell all that happened meanwhile. Only where it led is acted on.
    async fn receive(&mut self) -> Vec<Message> {
        let (mut messages, mut was_paused) = (Vec::new(), false);
        while messages.is_empty() && !was_paused {
            let asleep = Instant::now();
            drop(tokio::time::timeout(HEARTBEAT, self.messages.recv_many(&mut messages, BACKLOG)).await);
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

    /// Sends the first wishes, all at once.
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
        let dirty = subjects.into_iter().map(|(subject, change)| (subject.clone(), seen_at_start(subject, change)));
        let mut wishes = self.evaluate(&mut cache, dirty);
        wishes.push(Desired::Listed(self.kinds.iter().map(|kind| (*kind).to_owned()).collect()));
        engine.set_desired(wishes);
        changes.iter().for_each(|change| status::on_change(&shared.settings, &self.queue, &cache, change));
    }

    pub async fn run(mut self, engine: Engine) {
        let shared = self.shared.clone();
        loop {
            let messages = self.receive().await;
            let mut cache = shared.cache.write();
            let (changes, reconsidered) = self.apply(&mut cache, messages);
            let mut dirty: BTreeMap<_, _> =
                reconsidered.into_iter().map(|subject| (subject, Seen::new("its last change was recorded"))).collect();
            for change in changes.iter().filter(|change| change.matters) {
                let mut subjects = cache.dependencies.affected_by(change);
                if self.kinds.contains(&change.object.kind()) {
                    subjects.insert(change.object.clone());
                }
                if !subjects.is_empty() {
                    let seen = change.seen();
                    dirty.extend(subjects.into_iter().map(|subject| (subject, seen.clone())));
                }
            }
            let wishes = self.evaluate(&mut cache, dirty);
            if !wishes.is_empty() {
                engine.set_desired(wishes);
            }
            changes.iter().for_each(|change| status::on_change(&shared.settings, &self.queue, &cache, change));
        }
    }

    fn apply(&mut self, cache: &mut Cache, messages: Vec<Message>) -> (Vec<Change>, Vec<ObjectRef>) {
        let (mut changes, mut reconsidered, mut versions) = (Vec::new(), Vec::new(), Vec::new());
        self.inlet.unread.fetch_sub(messages.len(), Ordering::Relaxed);
        for message in messages {
            match message {
                Message::Restarted(kind) => {
                    self.restarting.remove(kind);
                    self.unlisted.insert(kind);
                }
                Message::Reconsider(subject) => reconsidered.push(subject),
                Message::Recorded(key) => {
                    reconsidered.extend(cache.dependencies.readers_of(&key).cloned());
                    if let Key::Object(pool) = key {
                        reconsidered.push(pool);
                    }
                }
                Message::Update { resource, version, is_list, apply } => {
                    let (kind, applied) = (resource.id, apply(&mut cache.cluster));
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

    /// Runs the sources of these subjects, and returns the wishes that are news.
    fn evaluate(&self, cache: &mut Cache, dirty: impl IntoIterator<Item = (ObjectRef, Seen)>) -> Vec<Desired> {
        let mut news = Vec::new();
        for (subject, seen) in dirty {
            let Some(door) = self.shared.settings.door_of(subject.kind()) else { continue };
            let reader = Reader::new(&cache.cluster, &self.shared.view, &self.shared.settings, Some(&subject));
            let mut wishes = door.desired(&reader, &subject, seen.clone());
            for wish in &mut wishes {
                limits::enforce(wish);
                old_backends::describe(&reader, wish, |pool| door.keeps_flows(&reader, pool));
            }
            let mut reads = reader.finish();
            if wishes.is_empty() {
                reads.forget_balancers();
            }
            cache.dependencies.set(&subject, reads);

            let before = cache.claims.remove(&subject).unwrap_or_default();
            let had_claims = !before.is_empty();
            let claims = compare(before, wishes, &seen, &mut news);
            if had_claims || !claims.is_empty() {
                door.on_desired(&self.queue, &subject);
                self.queue.wake(&subject);
            }
            if !claims.is_empty() {
                cache.claims.insert(subject, claims);
            }
        }
        news
    }
}

fn seen_at_start(subject: &ObjectRef, listed: Option<&Change>) -> Seen {
    let Some(listed) = listed else { return Seen::new(format!("{subject} was missing at start")) };
    let manager = listed.new.as_ref().and_then(|meta| meta.manager.clone());
    Seen { what: format!("{subject} was found changed at start").into(), manager }
}

/// Adds to `news` the wishes that differ from `before`, and a withdrawal of each claim that is no
/// longer wished for. Returns the claims as they are now.
fn compare(before: Claims, wishes: Vec<Desired>, seen: &Seen, news: &mut Vec<Desired>) -> Claims {
    let mut before: BTreeMap<_, _> = before.into_iter().collect();
    let mut claims = Claims::new();
    for wish in wishes {
        if let Desired::Claim(claim, Some(wanted), _) = &wish {
            claims.push((claim.clone(), wanted.clone()));
            if before.remove(claim).as_ref() == Some(wanted) {
                continue;
            }
        }
        news.push(wish);
    }
    news.extend(before.into_keys().map(|claim| Desired::Claim(claim, None, seen.clone())));
    claims.shrink_to_fit();
    claims
}

/// Everything in the cache, once every watch has listed.
pub struct Listed(pub Vec<Change>);
