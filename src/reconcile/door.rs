//! A front door: one API, translated into the one model and back.

use std::sync::Arc;

use berth_actors::model::{ObjectRef, Seen};
use berth_actors::{Commit, Wish};
use futures::future::BoxFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use crate::cluster::watch::Watch;
use crate::cluster::{ApiError, Change, Resource};
use crate::controller::apis::Permission;
use crate::reconcile::sources::{Cache, Reactor, Reader};
use crate::reconcile::status::{Env, Queue, Task, Writer};

/// No door has an allocator, a retry loop or driver calls of its own.
pub trait Door: Send + Sync {
    /// The kinds that it cannot do without.
    fn resources(&self) -> Vec<&'static Resource>;

    fn crds(&self) -> Vec<CustomResourceDefinition>;

    /// Besides those that Berth always needs. The chart's roles are generated from these.
    fn permissions(&self) -> Vec<Permission>;

    /// Its watches, each made from `template`.
    fn watches(&self, reactor: &mut Reactor, template: &Watch) -> Vec<BoxFuture<'static, ()>>;

    /// The kinds of its subjects, claims and jobs. Nothing of another kind reaches the methods below,
    /// but for [`Self::on_change`] and [`Self::on_commit`].
    fn kinds(&self) -> Vec<&'static str>;

    /// What a subject wishes for now. It is run again when the subject, or anything that it read
    /// through `reader`, changes. A claim that it no longer wishes for is withdrawn.
    fn wishes(&self, reader: &Reader, subject: &ObjectRef, seen: Seen) -> Vec<Wish>;

    /// Queues the jobs that a changed object calls for. At a start, every object has changed.
    fn on_change(&self, queue: &Queue, cache: &Cache, change: &Change);

    /// Queues the jobs for a subject that has, or just had, claims and has been run again.
    fn on_wish(&self, queue: &Queue, subject: &ObjectRef);

    /// Queues the jobs for newly recorded state. It runs inside an actor, so it must not block.
    fn on_commit(&self, queue: &Queue, commit: &Commit);

    /// Compares an object with the recorded state, and writes what differs.
    fn write<'a>(
        &'a self,
        writer: &'a mut Writer<'_>,
        task: Task,
        object: &'a ObjectRef,
    ) -> BoxFuture<'a, Result<(), ApiError>>;

    /// Runs once the first wishes are sent, and before Berth is ready.
    fn start(&self, _env: Arc<Env>) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async { Ok(()) })
    }
}
