//! LBCF's objects, in both of its API groups.
//!
//! A `LoadBalancer`, or each balancer of a `Bind`, is a balancer that stands alone. A `BackendGroup`
//! or a `Bind` is a claim with members on those. A `BackendRecord` mirrors one holder of a backend.

mod admission;
mod args;
mod calls;
mod crds;
mod doctor;
mod hooks;
mod memory;
mod metrics;
mod names;
mod objects;
mod predecessor;
mod resolver;
mod rules;
mod source;
mod status;

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

pub use args::Args;
use berth_actors::model::{ObjectRef, Seen};
use berth_actors::{Commit, Desired};
use futures::future::BoxFuture;
use memory::Memory;
pub use memory::forget_written_records;
use metrics::Metrics;
pub use predecessor::is_running;

use crate::cluster::permissions::{Permission, READ, allow, allow_status};
use crate::cluster::watch::Watch;
use crate::cluster::{ApiError, Change, Kube, Part, Resource, Table};
use crate::doors::{Finding, FrontDoor, Needs};
use crate::reconcile::door::Door;
use crate::reconcile::sources::{Cache, Reactor, Reader};
use crate::reconcile::status::{Env, Queue, Task, Writer};

const NEW_GROUP: &str = "lbcf.tkestack.io";
const OLD_GROUP: &str = "lbcf.tke.cloud.tencent.com";
const BINDS: Resource = Resource::new("bind", NEW_GROUP, "v1", "Bind", "binds");

const fn resources(group: &'static str, ids: [&'static str; 4]) -> [Resource; 4] {
    [
        Resource::new(ids[0], group, "v1beta1", "LoadBalancerDriver", "loadbalancerdrivers"),
        Resource::new(ids[1], group, "v1beta1", "LoadBalancer", "loadbalancers"),
        Resource::new(ids[2], group, "v1beta1", "BackendGroup", "backendgroups"),
        Resource::new(ids[3], group, "v1beta1", "BackendRecord", "backendrecords"),
    ]
}

const NEW_KINDS: [Resource; 4] =
    resources(NEW_GROUP, ["loadbalancerdriver", "loadbalancer", "backendgroup", "backendrecord"]);
const OLD_KINDS: [Resource; 4] =
    resources(OLD_GROUP, ["loadbalancerdriver.tke", "loadbalancer.tke", "backendgroup.tke", "backendrecord.tke"]);
pub static NEW: ApiGroup = ApiGroup::new(&NEW_KINDS, true, || Tables::of(&NEW_KINDS));
pub static OLD: ApiGroup = ApiGroup::new(&OLD_KINDS, false, || Tables::of(&OLD_KINDS));

/// The kinds of one of LBCF's two API groups.
pub struct ApiGroup {
    drivers: &'static Resource,
    balancers: &'static Resource,
    groups: &'static Resource,
    records: &'static Resource,
    is_new: bool,
    cached: Part<Tables>,
}

/// The front door for one API group.
pub struct Lbcf {
    group: &'static ApiGroup,
    args: Args,
    memory: Memory,
    clients: hooks::Clients,
    /// Set once the first wishes are sent.
    env: OnceLock<Arc<Env>>,
}

/// The cached objects of one API group.
struct Tables {
    drivers: Table<objects::Driver>,
    balancers: Table<objects::LoadBalancer>,
    groups: Table<objects::Group>,
    records: Table<objects::Record>,
    binds: Table<objects::Bind>,
}

impl Tables {
    fn of([drivers, balancers, groups, records]: &'static [Resource; 4]) -> Self {
        Self {
            drivers: Table::new(drivers),
            balancers: Table::new(balancers),
            groups: Table::new(groups),
            records: Table::new(records),
            binds: Table::new(&BINDS),
        }
    }
}

impl ApiGroup {
    const fn new(
        [drivers, balancers, groups, records]: &'static [Resource; 4],
        is_new: bool,
        tables: fn() -> Tables,
    ) -> Self {
        Self { drivers, balancers, groups, records, is_new, cached: Part::new(drivers, tables) }
    }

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
            permissions: own.chain([records]).chain(statuses).chain(owners).chain(admission::permissions()).collect(),
        }
    }

    pub fn door(&'static self, args: &Args) -> Lbcf {
        Lbcf {
            group: self,
            args: args.clone(),
            memory: Memory::default(),
            clients: hooks::Clients::new(),
            env: OnceLock::new(),
        }
    }

    /// The kinds that users write.
    fn user_resources(&self) -> impl Iterator<Item = &'static Resource> {
        [self.drivers, self.balancers, self.groups].into_iter().chain(self.is_new.then_some(&BINDS))
    }

    fn resources(&self) -> impl Iterator<Item = &'static Resource> {
        self.user_resources().chain([self.records])
    }

    fn resource_of(&self, object: &ObjectRef) -> Option<&'static Resource> {
        self.resources().find(|resource| resource.id == object.kind())
    }
}

impl Lbcf {
    fn tables(&self) -> &'static Part<Tables> {
        &self.group.cached
    }
}

impl Deref for Lbcf {
    type Target = ApiGroup;

    fn deref(&self) -> &ApiGroup {
        self.group
    }
}

impl FrontDoor for Lbcf {
    fn examine<'a>(&'a self, kube: &'a Kube) -> BoxFuture<'a, Vec<Finding>> {
        Box::pin(doctor::check_drivers(kube, self.drivers))
    }
}

impl Door for Lbcf {
    fn watches(&self, reactor: &mut Reactor, template: &Watch) -> Vec<BoxFuture<'static, ()>> {
        let tables = self.tables();
        let mut watches = vec![
            reactor.watch(template.of(self.drivers), move |cluster| &mut cluster.part_mut(tables).drivers),
            reactor.watch(template.of(self.balancers), move |cluster| &mut cluster.part_mut(tables).balancers),
            reactor.watch(template.of(self.groups), move |cluster| &mut cluster.part_mut(tables).groups),
            reactor.watch(template.of(self.records), move |cluster| &mut cluster.part_mut(tables).records),
        ];
        if self.is_new {
            watches.push(reactor.watch(template.of(&BINDS), move |cluster| &mut cluster.part_mut(tables).binds));
        }
        watches
    }

    fn kinds(&self) -> Vec<&'static str> {
        self.resources().map(|resource| resource.id).collect()
    }

    fn desired(&self, reader: &Reader, subject: &ObjectRef, seen: Seen) -> Vec<Desired> {
        source::desired(self, reader, subject, seen)
    }

    fn on_change(&self, queue: &Queue, _: &Cache, change: &Change) {
        status::add(self, queue, &change.object);
    }

    fn on_claim(&self, queue: &Queue, subject: &ObjectRef) {
        status::add(self, queue, subject);
        if self.memory.trials.lock().contains_key(subject) {
            queue.add(Task::Target, subject);
        }
    }

    fn on_commit(&self, queue: &Queue, commit: &Commit) {
        status::on_commit(self, queue, commit);
    }

    fn write<'a>(
        self: Arc<Self>,
        writer: &'a mut Writer<'_>,
        task: Task,
        object: &'a ObjectRef,
    ) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(async move { status::write(&self, writer, task, object).await })
    }

    fn start(self: Arc<Self>, env: Arc<Env>) -> BoxFuture<'static, anyhow::Result<()>> {
        Metrics::of(&env);
        status::on_start(&self, &env);
        self.env.get_or_init(|| env.clone());
        Box::pin(admission::start(self, env))
    }
}
