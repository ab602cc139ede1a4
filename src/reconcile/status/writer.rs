//! The writes of one job.

use std::time::{Duration, Instant};

use berth_actors::model::ObjectRef;
use berth_actors::runtime::now;
use http::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Env, Job};
use crate::api::{Condition, format_time};
use crate::cluster::{ApiError, BALANCERS, EVENTS, Meta, Resource, shortened};

/// How long a job waits to see its own writes in the cache.
const CACHE_PATIENCE: Duration = Duration::from_secs(5);

/// A `Balancer` object is large and changes with each of its claims. After a write its job rests
/// for a multiple of the time that took, so a busy API server gets fewer and fuller writes.
const REST_FACTOR: u32 = 10;
const MAX_REST: Duration = Duration::from_millis(500);

pub struct Writer<'a> {
    pub env: &'a Env,
    job: Job,
    written: Vec<(&'static str, u64)>,
    again: Option<Duration>,
    /// How long its writes took.
    busy: Duration,
    situation: Option<(String, Instant)>,
}

impl<'a> Writer<'a> {
    pub fn new(env: &'a Env, job: Job) -> Self {
        Self { env, job, written: Vec::new(), again: None, busy: Duration::ZERO, situation: None }
    }

    /// Waits until the cache has this job's writes, or its next run would repeat them. Returns
    /// when it wants to run again.
    pub(super) async fn settle(self) -> Option<Duration> {
        let mut versions = self.env.shared.versions.subscribe();
        let caught_up = versions.wait_for(|reached| {
            self.written.iter().all(|(kind, version)| reached.get(kind).is_none_or(|reached| reached >= version))
        });
        drop(tokio::time::timeout(CACHE_PATIENCE, caught_up).await);
        if self.job.1.kind() == BALANCERS.id {
            tokio::time::sleep((self.busy * REST_FACTOR).min(MAX_REST)).await;
        }
        let mut situations = self.env.memory.situations.lock();
        match self.situation {
            Some(situation) => situations.insert(self.job, situation),
            None => situations.remove(&self.job),
        };
        self.again
    }

    /// Whether this job has found the same `situation` for `long`. If not, it runs again by then.
    pub fn has_lasted(&mut self, situation: String, long: Duration) -> bool {
        let known = self.env.memory.situations.lock().get(&self.job).filter(|(known, _)| *known == situation).cloned();
        let (_, since) = self.situation.insert(known.unwrap_or((situation, Instant::now())));
        self.again = long.checked_sub(since.elapsed()).filter(|left| !left.is_zero());
        self.again.is_none()
    }

    /// Whether this job's last run did not find the same `situation`.
    pub fn is_first(&mut self, situation: String) -> bool {
        self.env.memory.noticed.lock().insert(self.job.clone(), situation.clone()) != Some(situation)
    }

    /// Runs this job again when something is recorded or wished for `claim`.
    pub fn follow(&self, claim: &ObjectRef) {
        self.env.queue.add_on_news_of(self.job.clone(), claim);
    }

    async fn send(
        &mut self,
        method: Method,
        resource: &'static Resource,
        path: &str,
        body: Value,
    ) -> Result<Value, ApiError> {
        if let Some(dry_run) = &self.env.dry_run {
            dry_run.write(&method, resource, path, &body);
            return Ok(body);
        }
        self.env.fence.pass().await;
        let started = Instant::now();
        let reply = self.env.kube.request::<Value>(method, path, Some(&body)).await;
        self.busy += started.elapsed();
        self.env.metrics.api_write(resource, reply.is_ok());
        let version = reply.as_ref().ok().and_then(|reply| reply["metadata"]["resourceVersion"].as_str()?.parse().ok());
        self.written.extend(version.map(|version| (resource.id, version)));
        reply
    }

    /// Returns the new object's metadata, or `None` if its namespace is going or gone.
    pub async fn create(
        &mut self,
        resource: &'static Resource,
        object: &ObjectRef,
        mut body: Value,
    ) -> Result<Option<Meta>, ApiError> {
        (body["apiVersion"], body["kind"]) = (resource.api_version().into(), resource.kind.into());
        body["metadata"]["name"] = object.name().into();
        match self.send(Method::POST, resource, &resource.collection(object.namespace()), body).await {
            Err(error) if error.message.contains("because it is being terminated") => Ok(None),
            Err(error) if error.is_not_found() && error.message.starts_with("namespaces ") => Ok(None),
            created => created.map(|created| Some(Meta::of_reply(object, &created))),
        }
    }

    /// A merge patch that fails if the object has changed. Returns its new version, or `None` if it is gone.
    pub async fn patch(
        &mut self,
        resource: &'static Resource,
        meta: &Meta,
        patch: Value,
    ) -> Result<Option<u64>, ApiError> {
        self.change(Method::PATCH, resource, meta, "", patch).await
    }

    /// Like [`Self::patch`], for a status that others write to as well.
    pub async fn patch_status(
        &mut self,
        resource: &'static Resource,
        meta: &Meta,
        status: Value,
    ) -> Result<(), ApiError> {
        self.change(Method::PATCH, resource, meta, "/status", json!({"status": status})).await.map(drop)
    }

    /// Replaces a status that is Berth's alone. Returns `None` if the object is gone.
    pub async fn put_status(
        &mut self,
        resource: &'static Resource,
        meta: &Meta,
        status: &impl Serialize,
    ) -> Result<Option<u64>, ApiError> {
        let identity = json!({"name": meta.name(), "uid": meta.uid});
        let body = json!({"apiVersion": resource.api_version(), "kind": resource.kind, "metadata": identity, "status": status});
        self.change(Method::PUT, resource, meta, "/status", body).await
    }

    async fn change(
        &mut self,
        method: Method,
        resource: &'static Resource,
        meta: &Meta,
        subresource: &str,
        mut body: Value,
    ) -> Result<Option<u64>, ApiError> {
        body["metadata"]["resourceVersion"] = meta.version.to_string().into();
        match self.send(method, resource, &format!("{}{subresource}", resource.path(&meta.object)), body).await {
            Err(error) if error.is_not_found() => Ok(None),
            changed => changed.map(|changed| Some(Meta::of_reply(&meta.object, &changed).version)),
        }
    }

    /// Deletes this very object, and not a later one of its name.
    pub async fn delete(&mut self, resource: &'static Resource, meta: &Meta) -> Result<(), ApiError> {
        let options = json!({"preconditions": {"uid": meta.uid}});
        match self.send(Method::DELETE, resource, &resource.path(&meta.object), options).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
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
        Ok(version.map(|version| Meta { version, finalizers, ..meta.clone() }))
    }

    /// Makes an Event of each condition that has newly turned False, or has a new cause.
    pub async fn warn_of(&mut self, resource: &Resource, meta: &Meta, new: &[Condition], old: &[Condition]) {
        let is_trouble =
            |condition: &&Condition| !condition.holds() && !is_passing(condition) && condition.is_news(old);
        for condition in new.iter().filter(is_trouble) {
            self.event(resource, meta, Notice::warning(&condition.reason, &condition.message)).await;
        }
    }

    /// Events are a courtesy, so one that cannot be written is only logged.
    pub async fn event(&mut self, resource: &Resource, meta: &Meta, notice: Notice<'_>) {
        let (namespace, time) =
            (Some(meta.namespace()).filter(|name| !name.is_empty()), format_time(now() / 1000 * 1000));
        let name = format!("{}.{:016x}", shortened(meta.name().to_owned(), 200), fastrand::u64(..));
        let event = json!({
            "involvedObject": {
                "apiVersion": resource.api_version(), "kind": resource.kind,
                "namespace": namespace, "name": meta.name(), "uid": meta.uid,
            },
            "type": if notice.is_warning { "Warning" } else { "Normal" },
            "reason": notice.reason, "message": notice.message, "source": {"component": notice.source},
            "firstTimestamp": time, "lastTimestamp": time, "count": 1,
        });
        if let Err(error) = self.create(&EVENTS, &EVENTS.object(namespace.unwrap_or("default"), &name), event).await {
            tracing::warn!(object = %meta.object, reason = notice.reason, %error, "cannot write an Event");
        }
    }
}

/// The text of an Event.
#[derive(Clone, Copy)]
pub struct Notice<'a> {
    pub is_warning: bool,
    pub reason: &'a str,
    pub message: &'a str,
    pub source: &'a str,
}

impl<'a> Notice<'a> {
    pub fn warning(reason: &'a str, message: &'a str) -> Self {
        Self { is_warning: true, reason, message, source: "berth" }
    }
}

/// The reason of a condition that is False only because Berth is still at work.
pub const PENDING: &str = "Pending";

pub fn is_passing(condition: &Condition) -> bool {
    condition.reason == PENDING
}
