//! The writes of one job.

use std::time::Duration;

use berth_actors::model::ObjectRef;
use berth_actors::runtime::now;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::env::{Env, Wait};
use crate::api::{Condition, format_time, without_strangers};
use crate::cluster::{ApiError, BALANCERS, EVENTS, Meta, Resource, Verb, Write, shortened};
use crate::reconcile::objects::{Cache, Reader};
use crate::reconcile::queue::{Job, Task};
use crate::reconcile::refusals;
use crate::reconcile::slots::Rank;

/// How long a job waits to see its own writes in the cache.
const CACHE_PATIENCE: Duration = Duration::from_secs(5);

/// A `Balancer` object is large and changes with each of its claims. After a write its job rests
/// for a multiple of the time that took, so a busy API server gets fewer and fuller writes.
const REST_FACTOR: u32 = 10;
const MAX_REST: Duration = Duration::from_millis(500);
/// A `Target` job that computes for longer rests likewise, since each listener of a large claim brings it back.
const LONG_THOUGHT: Duration = Duration::from_millis(1);

/// The longest that a job stands back for a burst.
const BURST_PATIENCE: Duration = Duration::from_secs(15);

const EVENT_PATIENCE: Duration = Duration::from_secs(1);

/// The rest of a reply can be large, and is of no use.
#[derive(Serialize, Deserialize)]
struct Reply {
    #[serde(default)]
    metadata: Value,
}

pub struct Writer<'a> {
    pub env: &'a Env,
    job: Job,
    written: Vec<(&'static str, u64)>,
    again: Option<Duration>,
    started: Instant,
    /// How long its writes took.
    busy: Duration,
    wait: Option<Wait>,
    /// The last write that failed, in words.
    failed_write: Option<String>,
    /// Warnings to write after the job's other writes: the object, the reason and the message.
    warnings: Vec<(&'static Resource, Meta, &'static str, String)>,
}

impl<'a> Writer<'a> {
    pub fn new(env: &'a Env, job: Job) -> Self {
        Self {
            env,
            job,
            written: Vec::new(),
            again: None,
            started: Instant::now(),
            busy: Duration::ZERO,
            wait: None,
            failed_write: None,
            warnings: Vec::new(),
        }
    }

    /// Waits until the cache has this job's writes, or its next run would repeat them. Returns
    /// when it wants to run again.
    pub(super) async fn settle(self) -> Option<Duration> {
        let rest = self.rest();
        let mut versions = self.env.shared.versions.subscribe();
        let caught_up = versions.wait_for(|reached| {
            self.written.iter().all(|(kind, version)| reached.get(kind).is_none_or(|reached| reached >= version))
        });
        let _ = tokio::time::timeout(CACHE_PATIENCE, caught_up).await;
        if let Some(rest) = rest {
            tokio::time::sleep(rest).await;
        }
        let mut waits = self.env.memory.waits.lock();
        match self.wait {
            Some(wait) => waits.insert(self.job, wait),
            None => waits.remove(&self.job),
        };
        self.again
    }

    pub(super) fn failed_write(&self) -> Option<&str> {
        self.failed_write.as_deref()
    }

    fn rest(&self) -> Option<Duration> {
        let effort = match &self.job {
            (_, object) if object.kind() == BALANCERS.id => self.busy,
            (Task::Target, _) => self.started.elapsed().checked_sub(self.busy).filter(|took| *took > LONG_THOUGHT)?,
            _ => return None,
        };
        Some((effort * REST_FACTOR).min(MAX_REST))
    }

    /// Whether this job has found the same `cause` for `long`. If not, it runs again by then.
    pub fn has_lasted(&mut self, cause: String, long: Duration) -> bool {
        let known = self.env.memory.waits.lock().get(&self.job).filter(|known| known.cause == cause).cloned();
        let wait = known.unwrap_or_else(|| Wait { cause, since: Instant::now() });
        self.again = long.checked_sub(wait.since.elapsed()).filter(|left| !left.is_zero());
        self.wait = Some(wait);
        self.again.is_none()
    }

    /// Has the next [`Self::has_lasted`] begin anew.
    pub fn forget_wait(&mut self) {
        self.wait = None;
    }

    /// Whether writes that nothing waits for should stand back now. If so, the job runs again after the burst.
    pub fn yields_to_burst(&mut self) -> bool {
        let yields = self.env.queue.is_in_burst() && !self.has_lasted("burst".into(), BURST_PATIENCE);
        if yields {
            self.env.queue.put_off(self.job.clone());
        }
        yields
    }

    /// Whether this job's last run did not find the same `cause`.
    pub fn is_first(&mut self, cause: String) -> bool {
        self.env.memory.told.lock().insert(self.job.clone(), cause.clone()) != Some(cause)
    }

    /// Has the next [`Self::is_first`] say yes.
    pub fn forget_told(&self) {
        self.env.memory.told.lock().remove(&self.job);
    }

    /// Reads the cache. The object's `Claim` job runs again when anything read through the reader changes.
    pub fn read_and_follow<T>(&self, read: impl FnOnce(&Cache, &Reader) -> T) -> T {
        let shared = &self.env.shared;
        let (_, object) = &self.job;
        let cache = shared.cache.read();
        let reader = Reader::new(&cache.cluster, &shared.view, &shared.settings, Some(object));
        let found = read(&cache, &reader);
        self.env.queue.followed.lock().set(object, reader.finish().reads);
        found
    }

    pub fn run_again_after(&mut self, wait: Duration) {
        // At the very end of a wait, the job would otherwise run again and again within one instant.
        self.again = Some(wait.max(Duration::from_millis(1)));
    }

    /// Runs this job again when something is recorded or desired for `claim`.
    pub fn follow(&self, claim: &ObjectRef) {
        self.env.queue.add_on_news_of(self.job.clone(), claim);
    }

    async fn send(&mut self, write: Write) -> Result<Meta, ApiError> {
        if let Some(dry_run) = &self.env.dry_run {
            dry_run.write(&write);
            return Ok(Meta::of_reply(&write.object, &write.body));
        }
        let started = Instant::now();
        let reply = self.env.send::<Reply>(&write).await;
        self.busy += started.elapsed();
        let reply = reply.inspect_err(|_| self.failed_write = Some(refusals::describe(&write)))?;
        if !self.job.0.is_behind() {
            self.env.queue.note_urgent_write();
        }
        let meta = Meta::of_reply(&write.object, &json!(reply));
        self.written.push((write.resource.id, meta.version));
        Ok(meta)
    }

    /// Returns the new object's metadata, or `None` if its namespace is going or gone.
    pub async fn create(
        &mut self,
        resource: &'static Resource,
        object: &ObjectRef,
        body: Value,
    ) -> Result<Option<Meta>, ApiError> {
        match self.send(Write::create(resource, object, body)).await {
            Err(error) if error.lacks_namespace => Ok(None),
            created => created.map(Some),
        }
    }

    /// A merge patch that fails if the object has changed. Returns its new version, or `None` if it is gone.
    pub async fn patch(
        &mut self,
        resource: &'static Resource,
        meta: &Meta,
        patch: Value,
    ) -> Result<Option<u64>, ApiError> {
        self.change(Write::change(Verb::MergePatch, resource, meta, patch)).await
    }

    /// Patches a status that others write to as well.
    pub async fn patch_status(
        &mut self,
        verb: Verb,
        resource: &'static Resource,
        meta: &Meta,
        status: Value,
    ) -> Result<(), ApiError> {
        self.change(Write::change(verb, resource, meta, json!({"status": status})).of_status()).await?;
        Ok(())
    }

    /// Replaces a status that is Berth's alone. Returns `None` if the object is gone.
    pub async fn put_status(
        &mut self,
        resource: &'static Resource,
        meta: &Meta,
        status: &impl Serialize,
    ) -> Result<Option<u64>, ApiError> {
        let body = json!({"metadata": {"uid": meta.uid}, "status": status});
        self.change(Write::change(Verb::Replace, resource, meta, body).of_status()).await
    }

    async fn change(&mut self, write: Write) -> Result<Option<u64>, ApiError> {
        match self.send(write).await {
            Err(error) if error.is_not_found() => Ok(None),
            changed => changed.map(|changed| Some(changed.version)),
        }
    }

    /// Deletes this very object, and not a later one of its name.
    pub async fn delete(&mut self, resource: &'static Resource, meta: &Meta) -> Result<(), ApiError> {
        self.change(Write::delete(resource, meta)).await?;
        Ok(())
    }

    /// Adds or removes a finalizer. Returns the object as it then is, or `None` if it is gone.
    pub async fn set_finalizer(
        &mut self,
        resource: &'static Resource,
        meta: &Meta,
        finalizer: &str,
        is_wanted: bool,
    ) -> Result<Option<Meta>, ApiError> {
        // The API server takes no new finalizer on an object that is being deleted.
        if meta.has_finalizer(finalizer) == is_wanted || is_wanted && meta.terminating {
            return Ok(Some(meta.clone()));
        }
        let mut finalizers: Vec<_> = meta.finalizers.iter().filter(|other| *other != finalizer).cloned().collect();
        finalizers.extend(is_wanted.then(|| finalizer.to_owned()));
        let version = self.patch(resource, meta, json!({"metadata": {"finalizers": finalizers}})).await?;
        Ok(version.map(|version| Meta { version, finalizers: finalizers.into(), ..meta.clone() }))
    }

    /// Makes an Event of each condition that has newly turned False, or has a new cause.
    pub async fn warn_of(&mut self, resource: &Resource, meta: &Meta, new: &[Condition], old: &[Condition]) {
        let is_new_problem =
            |condition: &&Condition| !condition.holds() && condition.reason != PENDING && condition.is_news(old);
        for condition in new.iter().filter(is_new_problem) {
            self.event(resource, meta, ClusterEvent::warning(&condition.reason, &condition.message)).await;
        }
    }

    /// For a step that cannot wait for a write.
    pub fn warn_afterwards(&mut self, resource: &'static Resource, meta: Meta, reason: &'static str, message: String) {
        self.warnings.push((resource, meta, reason, message));
    }

    pub(super) async fn write_warnings(&mut self) {
        for (resource, meta, reason, message) in std::mem::take(&mut self.warnings) {
            self.event(resource, &meta, ClusterEvent::warning(reason, &message)).await;
        }
    }

    /// Events are a courtesy, so one that cannot be written is only logged.
    pub async fn event(&mut self, resource: &Resource, meta: &Meta, event: ClusterEvent<'_>) {
        let namespace = Some(meta.namespace()).filter(|name| !name.is_empty());
        // The Events of a pool or a balancer have to go into `default`, where a tenant may read them.
        let message =
            if namespace.is_some() { event.message.to_owned() } else { without_strangers(event.message, "default") };
        let time = format_time(now() / 1000 * 1000);
        let name = format!("{}.{:016x}", shortened(meta.name().to_owned(), 200), fastrand::u64(..));
        let body = json!({
            "involvedObject": {
                "apiVersion": resource.api_version(), "kind": resource.kind,
                "namespace": namespace, "name": meta.name(), "uid": meta.uid,
            },
            "type": if event.is_warning { "Warning" } else { "Normal" },
            "reason": event.reason, "message": message, "source": {"component": event.source},
            "firstTimestamp": time, "lastTimestamp": time, "count": 1,
        });
        let object = EVENTS.object(namespace.unwrap_or("default"), &name);
        // Those of balancers and pools go to a namespace whose writes may hang, and every tenant waits for their jobs.
        let patience = if namespace.is_some() { Duration::MAX } else { EVENT_PATIENCE };
        let failed_write = self.failed_write.take();
        let written = tokio::time::timeout(patience, self.create(&EVENTS, &object, body)).await;
        self.failed_write = failed_write;
        if let Err(error) = written.unwrap_or_else(|_| Err(ApiError::other("no answer from the API server"))) {
            tracing::warn!(object = %meta.object, reason = event.reason, %error, "cannot write an Event");
        }
    }
}

/// The text of an Event.
#[derive(Clone, Copy)]
pub struct ClusterEvent<'a> {
    pub is_warning: bool,
    pub reason: &'a str,
    pub message: &'a str,
    pub source: &'a str,
}

impl<'a> ClusterEvent<'a> {
    pub fn warning(reason: &'a str, message: &'a str) -> Self {
        Self { is_warning: true, reason, message, source: "berth" }
    }
}

/// The reason of a condition that is False only because Berth is still at work.
pub const PENDING: &str = "Pending";
