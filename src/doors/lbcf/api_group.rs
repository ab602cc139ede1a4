//! The kinds of LBCF's two API groups, and their cached objects.

use std::sync::Arc;

use berth_actors::model::ObjectRef;

use super::objects::{self, BackendChoice};
use crate::capabilities::lbcf::BIND_KIND;
use crate::cluster::{Meta, Part, Resource, Table};

const NEW_GROUP: &str = "lbcf.tkestack.io";
const OLD_GROUP: &str = "lbcf.tke.cloud.tencent.com";
pub const BINDS: Resource = Resource::new(BIND_KIND, NEW_GROUP, "v1", "Bind", "binds");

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
    pub(super) drivers: &'static Resource,
    pub(super) balancers: &'static Resource,
    pub(super) groups: &'static Resource,
    pub(super) records: &'static Resource,
    pub(super) is_new: bool,
    pub(super) cached: Part<Tables>,
}

/// The cached objects of one API group.
pub(super) struct Tables {
    pub drivers: Table<objects::Driver>,
    pub balancers: Table<objects::LoadBalancer>,
    pub groups: Table<objects::Group>,
    pub records: Table<objects::Record>,
    pub binds: Table<objects::Bind>,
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

    /// A group or a Bind.
    pub fn owner(&self, owner: &ObjectRef) -> Option<&Arc<Meta>> {
        self.groups.get(owner).map(|group| &group.meta).or_else(|| Some(&self.binds.get(owner)?.meta))
    }

    pub fn backends_of(&self, owner: &ObjectRef) -> Option<&BackendChoice> {
        match self.groups.get(owner) {
            Some(group) => Some(&group.get()?.spec.backends),
            None => Some(&self.binds.get(owner)?.get()?.spec.backends),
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

    /// The kinds that users write.
    pub(super) fn user_resources(&self) -> impl Iterator<Item = &'static Resource> {
        [self.drivers, self.balancers, self.groups].into_iter().chain(self.is_new.then_some(&BINDS))
    }

    pub(super) fn resources(&self) -> impl Iterator<Item = &'static Resource> {
        self.user_resources().chain([self.records])
    }

    pub(super) fn resource_of(&self, object: &ObjectRef) -> Option<&'static Resource> {
        self.resources().find(|resource| resource.id == object.kind())
    }
}
