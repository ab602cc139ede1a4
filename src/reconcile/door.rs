//! A front door: one API, translated into the one model and back.

use std::any::Any;
use std::sync::Arc;

use berth_actors::model::{KnownProblem, ObjectRef, Seen};
use berth_actors::runtime::Engine;
use berth_actors::{Commit, Desired};
use futures::future::BoxFuture;

use super::objects::{Cache, Reactor, Reader};
use super::status::{Env, Queue, Task, Writer};
use crate::cluster::watch::Watch;
use crate::cluster::{ApiError, Change, Cluster};

/// No door has an allocator, a retry loop or driver calls of its own.
pub trait Door: Any + Send + Sync {
    /// Its watches, each made from `template`.
    fn watches(&self, reactor: &mut Reactor, template: &Watch) -> Vec<BoxFuture<'static, ()>>;

    /// The kinds of its subjects, claims and jobs. Nothing of another kind reaches the methods below,
    /// but for [`Self::on_change`] and [`Self::on_commit`].
    fn kinds(&self) -> Vec<&'static str>;

    /// The desired state that follows from a subject now. It is run again when the subject, or anything
    /// that it read through `reader`, changes. A claim that it no longer returns is withdrawn.
    ///
    /// What else it works out, it can leave to its status jobs with [`Reader::keep`].
    fn desired(&self, reader: &Reader, subject: &ObjectRef, seen: Seen) -> Vec<Desired>;

    /// Whether a pool's driver can leave a terminating backend its open flows, and give it no new ones.
    fn keeps_flows(&self, _reader: &Reader, _pool: &str) -> bool {
        false
    }

    /// Queues the jobs that a changed object calls for. At a start, every object has changed.
    fn on_change(&self, queue: &Queue, cache: &Cache, change: &Change);

    /// Queues the jobs for a claim whose ports changed in the log.
    fn on_claim(&self, queue: &Queue, claim: &ObjectRef);

    /// Likewise for one that was only desired again, or placed. Nothing waits for these jobs.
    fn on_desired(&self, queue: &Queue, claim: &ObjectRef) {
        self.on_claim(queue, claim);
    }

    /// Queues any further jobs for newly recorded state. It runs inside an actor, so it must not block.
    fn on_commit(&self, _queue: &Queue, _commit: &Commit) {}

    /// Compares an object with the recorded state, and writes what differs.
    fn write<'a>(
        self: Arc<Self>,
        writer: &'a mut Writer<'_>,
        task: Task,
        object: &'a ObjectRef,
    ) -> BoxFuture<'a, Result<(), ApiError>>;

    /// Takes from the log what it needs before it first works out any desired state.
    fn resume(&self, _engine: &Engine) {}

    /// Runs once the first desired state is sent, and before Berth is ready.
    fn start(self: Arc<Self>, env: Arc<Env>) -> BoxFuture<'static, anyhow::Result<()>>;

    /// What its objects' statuses say is wrong. The log records it, and `doctor` and the metrics show it.
    fn live_problems(&self, _cluster: &Cluster, _reader: &Reader) -> Vec<KnownProblem> {
        Vec::new()
    }
}
