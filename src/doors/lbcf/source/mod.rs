//! From LBCF's objects to wishes.

mod adoption;
mod balancers;
mod members;

use std::sync::Arc;

pub use balancers::{balancer_problem, driver_problem};
use berth_actors::model::{ObjectRef, Seen};
use berth_actors::{Desired, DesiredClaim};
pub use members::plan;

use super::objects::BackendChoice;
use super::{BINDS, Lbcf, Tables};
use crate::cluster::Meta;
use crate::reconcile::sources::Reader;

pub fn desired(door: &Lbcf, reader: &Reader, subject: &ObjectRef, seen: Seen) -> Vec<Desired> {
    if let Some(data_dir) = &reader.settings.data_dir {
        door.memory.written.keep_in(data_dir);
    }
    let mut wishes = match subject.kind() {
        kind if kind == door.balancers.id => return balancers::of_load_balancer(door, reader, subject),
        kind if kind == door.groups.id => Vec::new(),
        kind if kind == BINDS.id => balancers::of_bind(door, reader, subject),
        _ => return Vec::new(),
    };
    let groups = members::wish(door, reader, subject);
    if reader.part(door.tables()).owner(subject).is_some() {
        wishes.push(Desired::Claim(subject.clone(), Some(DesiredClaim { groups, ..DesiredClaim::default() }), seen));
    }
    wishes
}

impl Tables {
    /// A group or a Bind.
    pub(super) fn owner(&self, owner: &ObjectRef) -> Option<&Arc<Meta>> {
        self.groups.get(owner).map(|group| &group.meta).or_else(|| Some(&self.binds.get(owner)?.meta))
    }

    pub(super) fn backends_of(&self, owner: &ObjectRef) -> Option<&BackendChoice> {
        match self.groups.get(owner) {
            Some(group) => Some(&group.get()?.spec.backends),
            None => Some(&self.binds.get(owner)?.get()?.spec.backends),
        }
    }
}
