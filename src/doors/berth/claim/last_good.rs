//! How each claim's backends were found while it had no problem. An edit of its pool that breaks a
//! claim must not take its backends away.

use std::collections::{BTreeMap, HashMap};

use berth_actors::model::{Name, ObjectRef, Target};
use parking_lot::Mutex;

use crate::api::{Mode, TargetType};
use crate::reconcile::sources::Reader;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    ToPods,
    ToNodePorts,
    /// The cloud's own controller finds them.
    Delegated,
}

#[derive(Default)]
pub struct LastGood(Mutex<HashMap<ObjectRef, BTreeMap<Name, Way>>>);

impl LastGood {
    /// The way for `claim` in `pool`. `is_good`: what it asks of that pool is valid now.
    pub(super) fn way(&self, reader: &Reader, claim: &ObjectRef, pool: &Name, is_good: bool) -> Option<Way> {
        let mut remembered = self.0.lock();
        let known = remembered.get(claim).and_then(|ways| ways.get(pool)).copied();
        let way = match is_good {
            true => present(reader, pool)?,
            false => known.or_else(|| recorded(reader, claim, pool)).or_else(|| present(reader, pool))?,
        };
        if known != Some(way) {
            remembered.entry(claim.clone()).or_default().insert(pool.clone(), way);
        }
        Some(way)
    }

    pub(super) fn forget(&self, claim: &ObjectRef) {
        self.0.lock().remove(claim);
    }
}

fn present(reader: &Reader, pool: &str) -> Option<Way> {
    let spec = &reader.pools().named("", pool)?.get()?.spec;
    Some(match (spec.mode, spec.target_type) {
        (Mode::Delegate | Mode::InPlace, _) => Way::Delegated,
        (Mode::Direct, TargetType::Pod) => Way::ToPods,
        (Mode::Direct, TargetType::NodePort) => Way::ToNodePorts,
    })
}

/// After a restart, the backends in the log show how they were found.
fn recorded(reader: &Reader, claim: &ObjectRef, pool: &Name) -> Option<Way> {
    let balancers = reader.recorded_balancers(|balancer| {
        balancer.spec.pool.as_ref() == Some(pool) && balancer.tenancies.contains_key(claim)
    });
    let listeners = balancers.iter().flat_map(|balancer| balancer.listeners_of(claim));
    listeners.flat_map(|(_, held)| held.holders.keys()).find_map(|holder| match *holder.target {
        Target::Pod { .. } | Target::Host { .. } => Some(Way::ToPods),
        Target::Node { .. } => Some(Way::ToNodePorts),
        Target::Address(_) => None,
    })
}
