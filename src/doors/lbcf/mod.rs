//! LBCF's objects, in both of its API groups.
//!
//! A `LoadBalancer`, or each balancer of a `Bind`, is a balancer that stands alone. A `BackendGroup`
//! or a `Bind` is a claim with members on those. A `BackendRecord` mirrors one holder of a backend.

mod admission;
mod args;
mod crds;
mod driver;
mod hooks;
mod memory;
mod metrics;
mod names;
mod objects;
mod rules;
mod source;
mod status;

use std::sync::{Arc, LazyLock, OnceLock};

pub use args::Args;
use berth_actors::model::{ObjectRef, Seen};
use berth_actors::{Commit, Wish};
pub use driver::Webhook;
use futures::future::BoxFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use memory::Memory;
pub use metrics::Metrics;

use crate::cluster::watch::Watch;
use crate::cluster::{ApiError, Change, Cluster, Resource, Table};
use crate::controller::apis::{Permission, READ, allow, allow_status};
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

static NEW_KINDS: [Resource; 4] =
    resources(NEW_GROUP, ["loadbalancerdriver", "loadbalancer", "backendgroup", "backendrecord"]);
static OLD_KINDS: [Resource; 4] =
    resources(OLD_GROUP, ["loadbalancerdriver.tke", "loadbalancer.tke", "backendgroup.tke", "backendrecord.tke"]);
pub static NEW: Lbcf = Lbcf::new(&NEW_KINDS, true);
pub static OLD: Lbcf = Lbcf::new(&OLD_KINDS, false);

/// One API group.
pub struct Lbcf {
    drivers: &'static Resource,
    balancers: &'static Resource,
    groups: &'static Resource,
    records: &'static Resource,
    is_new: bool,
    memory: LazyLock<Memory>,
    /// Set once the first wishes are sent.
    env: OnceLock<Arc<Env>>,
}

/// The cached objects of one API group.
pub struct Tables {
    drivers: Table<objects::Driver>,
    balancers: Table<objects::LoadBalancer>,
    groups: Table<objects::Group>,
    records: Table<objects::Record>,
    binds: Table<objects::Bind>,
}

impl Tables {
    pub fn of_both_groups() -> [Self; 2] {
        [&OLD, &NEW].map(|door| Self {
            drivers: Table::new(door.drivers),
            balancers: Table::new(door.balancers),
            groups: Table::new(door.groups),
            records: Table::new(door.records),
            binds: Table::new(&BINDS),
        })
    }
}

impl Lbcf {
    const fn new([drivers, balancers, groups, records]: &'static [Resource; 4], is_new: bool) -> Self {
        Self {
            drivers,
            balancers,
            groups,
            records,
            is_new,
            memory: LazyLock::new(Memory::default),
            env: OnceLock::new(),
        }
    }

    fn tables<'a>(&self, cluster: &'a Cluster) -> &'a Tables {
        &cluster.lbcf[usize::from(self.is_new)]
    }

    /// The kinds that users write.
    fn user_resources(&self) -> impl Iterator<Item = &'static Resource> {
        [self.drivers, self.balancers, self.groups].into_iter().chain(self.is_new.then_some(&BINDS))
    }

    fn resource_of(&self, object: &ObjectRef) -> Option<&'static Resource> {
        self.user_resources().chain([self.records]).find(|resource| resource.id == object.kind())
    }

    fn fixed(&self) -> &'static Self {
        if self.is_new { &NEW } else { &OLD }
    }
}

impl Door for Lbcf {
    fn resources(&self) -> Vec<&'static Resource> {
        self.user_resources().chain([self.records]).collect()
    }

    fn crds(&self) -> Vec<CustomResourceDefinition> {
        self.resources().into_iter().filter_map(|resource| crds::define(resource, self.is_new).ok()).collect()
    }

    fn permissions(&self) -> Vec<Permission> {
        let own = self.user_resources().map(|resource| {
            allow(resource, if resource == self.drivers { READ } else { &["get", "list", "watch", "patch"] })
        });
        let records = allow(self.records, &["get", "list", "watch", "create", "patch", "delete"]);
        let statuses = self.resources().into_iter().map(|resource| allow_status(resource, &["update"]));
        // Where the API server enforces it, an owner reference that blocks deletion needs this.
        let owners = [self.groups].into_iter().chain(self.is_new.then_some(&BINDS));
        let owners = owners.map(|resource| Permission { subresource: "finalizers", ..allow(resource, &["update"]) });
        own.chain([records]).chain(statuses).chain(owners).chain(admission::permissions()).collect()
    }

    fn watches(&self, reactor: &mut Reactor, template: &Watch) -> Vec<BoxFuture<'static, ()>> {
        let index = usize::from(self.is_new);
        let mut watches = vec![
            reactor.watch(template.of(self.drivers), move |cluster| &mut cluster.lbcf[index].drivers),
            reactor.watch(template.of(self.balancers), move |cluster| &mut cluster.lbcf[index].balancers),
            reactor.watch(template.of(self.groups), move |cluster| &mut cluster.lbcf[index].groups),
            reactor.watch(template.of(self.records), move |cluster| &mut cluster.lbcf[index].records),
        ];
        if self.is_new {
            watches.push(reactor.watch(template.of(&BINDS), move |cluster| &mut cluster.lbcf[index].binds));
        }
        watches
    }

    fn kinds(&self) -> Vec<&'static str> {
        self.resources().iter().map(|resource| resource.id).collect()
    }

    fn wishes(&self, reader: &Reader, subject: &ObjectRef, seen: Seen) -> Vec<Wish> {
        source::wishes(self, reader, subject, seen)
    }

    fn on_change(&self, queue: &Queue, _: &Cache, change: &Change) {
        status::add(self, queue, &change.object);
    }

    fn on_wish(&self, queue: &Queue, subject: &ObjectRef) {
        status::add(self, queue, subject);
        if self.memory.trials.lock().contains_key(subject) {
            queue.add(Task::Target, subject);
        }
    }

    fn on_commit(&self, queue: &Queue, commit: &Commit) {
        status::on_commit(self, queue, commit);
    }

    fn write<'a>(
        &'a self,
        writer: &'a mut Writer<'_>,
        task: Task,
        object: &'a ObjectRef,
    ) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(status::write(self.fixed(), writer, task, object))
    }

    fn start(&self, env: Arc<Env>) -> BoxFuture<'_, anyhow::Result<()>> {
        status::on_start(self, &env);
        self.env.get_or_init(|| env.clone());
        Box::pin(admission::start(env))
    }
}
