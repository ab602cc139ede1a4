//! From LBCF's objects to the desired state.

mod adoption;
mod backends;
mod balancers;

pub use backends::plan;
pub use balancers::{balancer_problem, driver_problem};
use berth_actors::model::{ObjectRef, Seen};
use berth_actors::{Desired, DesiredClaim};

use super::api_group::BINDS;
use super::served::Lbcf;
use crate::reconcile::objects::Reader;

pub fn desired(lbcf: &Lbcf, reader: &Reader, subject: &ObjectRef, seen: Seen) -> Vec<Desired> {
    let mut desired = match subject.kind() {
        kind if kind == lbcf.balancers.id => return balancers::of_load_balancer(lbcf, reader, subject),
        kind if kind == lbcf.groups.id => Vec::new(),
        kind if kind == BINDS.id => balancers::of_bind(lbcf, reader, subject),
        _ => return Vec::new(),
    };
    let groups = backends::desired(lbcf, reader, subject);
    if reader.part(lbcf.tables()).owner(subject).is_some() {
        desired.push(Desired::Claim(subject.clone(), Some(DesiredClaim { groups, ..DesiredClaim::default() }), seen));
    }
    desired
}
