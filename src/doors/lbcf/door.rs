//! The door of one API group.

use std::any::Any;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use berth_actors::model::{KnownProblem, ObjectRef, Seen};
use berth_actors::runtime::Engine;
use berth_actors::{Commit, Desired};
use futures::future::BoxFuture;

use super::api_group::{ApiGroup, BINDS};
use super::args::Args;
use super::lookups::Lookups;
use super::metrics::Metrics;
use super::served::Lbcf;
use super::status::{self, Judge};
use super::written::remove_old_marks;
use super::{admission, crds, desired, doctor, predecessor};
use crate::capabilities::lbcf::Success;
use crate::cluster::permissions::{Permission, READ, allow, allow_status};
use crate::cluster::watch::Watch;
use crate::cluster::{ApiError, Change, Cluster, Kube};
use crate::doors::{Check, FrontDoor, Needs};
use crate::reconcile::door::Door;
use crate::reconcile::objects::{Cache, Reactor, Reader};
use crate::reconcile::status::{Env, Queue, Task, Writer};

pub struct LbcfDoor {
    lbcf: Arc<Lbcf>,
    /// Set at the door's start. Status jobs wait until then.
    judge: OnceLock<Judge>,
}

impl ApiGroup {
    pub fn needs(&'static self) -> Needs {
        let own = self.user_resources().map(|resource| {
            allow(resource, if resource == self.drivers { READ } else { &["get", "list", "watch", "patch"] })
        });
        let records = allow(self.records, &["get", "list", "watch", "create", "patch", "delete"]);
        let statuses = self.resources().map(|resource| allow_status(resource, &["update"]));
        // Where the API server enforces it, an owner reference that blocks deletion needs this.
        let owners = [self.groups].into_iter().chain(self.is_new.then_some(&BINDS));
        let owners = owners.map(|resource| Permission { subresource: "finalizers", ..allow(resource, &["update"]) });
        Needs {
            resources: self.resources().collect(),
            crds: Box::new(|| self.resources().map(|resource| crds::define(resource, self.is_new)).collect()),
            permissions: own
                .chain([records, predecessor::PERMISSION])
                .chain(statuses)
                .chain(owners)
                .chain(admission::permissions())
                .collect(),
        }
    }
}

impl LbcfDoor {
    pub fn new(group: &'static ApiGroup, args: &Args) -> Self {
        Self { lbcf: Arc::new(Lbcf::new(group, args.clone())), judge: OnceLock::new() }
    }

    pub fn lookups(&self) -> Lookups {
        Lookups::new(self.lbcf.clone())
    }
}

fn served_groups(env: &Env) -> impl Iterator<Item = &Arc<Lbcf>> {
    let doors = env.shared.settings.doors().filter_map(|door| (&**door as &dyn Any).downcast_ref::<LbcfDoor>());
    doors.map(|door| &door.lbcf)
}

/// Keeps a driver's message for the status and the Event of the object that it is about.
pub fn note_success(env: &Env, Success { balancer, backend, message }: Success) {
    let found = served_groups(env).find_map(|lbcf| Some((lbcf, lbcf.object_of(&balancer)?)));
    let Some((lbcf, object)) = found else { return };
    let about = backend.map_or(object, |backend| lbcf.record_of(&balancer, &backend));
    lbcf.memory.success_messages.lock().insert(about, message);
}

impl FrontDoor for LbcfDoor {
    fn examine<'a>(&'a self, kube: &'a Kube) -> BoxFuture<'a, Vec<Check>> {
        Box::pin(doctor::check_drivers(kube, self.lbcf.drivers))
    }
}

impl Door for LbcfDoor {
    fn watches(&self, reactor: &mut Reactor, template: &Watch) -> Vec<BoxFuture<'static, ()>> {
        let tables = self.lbcf.tables();
        let mut watches = vec![
            reactor.watch(template.of(self.lbcf.drivers), move |cluster| &mut cluster.part_mut(tables).drivers),
            reactor.watch(template.of(self.lbcf.balancers), move |cluster| &mut cluster.part_mut(tables).balancers),
            reactor.watch(template.of(self.lbcf.groups), move |cluster| &mut cluster.part_mut(tables).groups),
            reactor.watch(template.of(self.lbcf.records), move |cluster| &mut cluster.part_mut(tables).records),
        ];
        if self.lbcf.is_new {
            watches.push(reactor.watch(template.of(&BINDS), move |cluster| &mut cluster.part_mut(tables).binds));
        }
        watches
    }

    fn kinds(&self) -> Vec<&'static str> {
        self.lbcf.resources().map(|resource| resource.id).collect()
    }

    fn desired(&self, reader: &Reader, subject: &ObjectRef, seen: Seen) -> Vec<Desired> {
        desired::desired(&self.lbcf, reader, subject, seen)
    }

    fn on_change(&self, queue: &Queue, _: &Cache, change: &Change) {
        status::add(&self.lbcf, queue, &change.object);
    }

    fn on_claim(&self, queue: &Queue, subject: &ObjectRef) {
        status::add(&self.lbcf, queue, subject);
        if self.lbcf.memory.unready.lock().contains_key(subject) {
            queue.add(Task::Target, subject);
        }
    }

    fn on_commit(&self, queue: &Queue, commit: &Commit) {
        status::on_commit(&self.lbcf, queue, commit);
    }

    fn write<'a>(
        self: Arc<Self>,
        writer: &'a mut Writer<'_>,
        task: Task,
        object: &'a ObjectRef,
    ) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(async move {
            let Some(judge) = self.judge.get() else {
                writer.env.queue.add(task, object);
                return Ok(());
            };
            status::write(&self.lbcf, judge, writer, task, object).await
        })
    }

    fn live_problems(&self, cluster: &Cluster, _: &Reader) -> Vec<KnownProblem> {
        status::live_problems(&self.lbcf, cluster)
    }

    fn resume(&self, engine: &Engine) {
        self.lbcf.memory.written.resume(engine, self.lbcf.records.id);
    }

    fn start(self: Arc<Self>, env: Arc<Env>) -> BoxFuture<'static, anyhow::Result<()>> {
        // This registers them, so that they are served before the first call.
        Metrics::of(&env);
        status::on_start(&self.lbcf, &env);
        self.judge.get_or_init(|| Judge::start(self.lbcf.clone(), env.clone()));
        self.lbcf.has_started.store(true, Ordering::Release);
        Box::pin(async move {
            let groups: Vec<_> = served_groups(&env).cloned().collect();
            // One server serves both API groups, so only the first of their doors starts it.
            if groups.first().is_some_and(|first| first.is_new != self.lbcf.is_new) {
                return Ok(());
            }
            if let Some(data_dir) = &env.shared.settings.data_dir {
                self.lbcf.memory.written.wait_until_stored().await?;
                remove_old_marks(data_dir)?;
            }
            admission::start(env, groups, &self.lbcf.args).await
        })
    }
}
