//! How a claim's backends are found. An edit of its pool that breaks a claim must not take its backends
//! away, so a claim with a problem goes by its last recorded request.

use std::sync::Arc;

use berth_actors::model::{self, Name, ObjectRef, Request, Target};

use crate::api::{BalancerPoolSpec, Mode, TargetType};
use crate::capabilities::Reference;
use crate::reconcile::objects::Reader;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    ToPods,
    ToNodePorts,
    /// The cloud's own controller finds them.
    Delegated,
}

impl From<model::TargetType> for Way {
    fn from(target_type: model::TargetType) -> Self {
        match target_type {
            model::TargetType::Pod => Self::ToPods,
            model::TargetType::NodePort => Self::ToNodePorts,
        }
    }
}

/// What a request to this pool records.
pub(super) fn target_type(pool: &BalancerPoolSpec) -> Option<model::TargetType> {
    match (pool.mode, pool.target_type) {
        (Mode::Delegate | Mode::InPlace, _) => None,
        (Mode::Direct, TargetType::Pod) => Some(model::TargetType::Pod),
        (Mode::Direct, TargetType::NodePort) => Some(model::TargetType::NodePort),
    }
}

/// For a claim whose request to `pool` is valid now.
pub(super) fn present(reader: &Reader, pool: &str) -> Option<Way> {
    let spec = &reader.pools().named("", pool)?.get()?.spec;
    Some(target_type(spec).map_or(Way::Delegated, Way::from))
}

/// For a claim that only still holds its ports in `pool`. `held` has its recorded requests.
pub(super) fn recorded(reader: &Reader, claim: &ObjectRef, pool: &Name, held: &[(Name, Arc<Request>)]) -> Option<Way> {
    if let Some(target_type) = held.iter().find(|(name, _)| name == pool).and_then(|(_, request)| request.target_type) {
        return Some(target_type.into());
    }
    let driver = reader.recorded_pool(pool).and_then(|pool| Reference::parse(&pool.spec.driver).ok());
    if let Some(Reference::Pool { mode: Mode::Delegate | Mode::InPlace, .. }) = driver {
        return Some(Way::Delegated);
    }
    shown_by_backends(reader, claim, pool).or_else(|| present(reader, pool))
}

/// A request of format 1, or from a recovery, has no target type.
fn shown_by_backends(reader: &Reader, claim: &ObjectRef, pool: &Name) -> Option<Way> {
    let balancers = reader.recorded_balancers(|it| it.spec.is_in(pool) && it.reservations.contains_key(claim));
    let listeners = balancers.iter().flat_map(|balancer| balancer.listeners_of(claim));
    listeners.flat_map(|(_, listener)| listener.backends.wanted.keys()).find_map(|backend| match *backend.target {
        Target::Pod { .. } | Target::Host { .. } => Some(Way::ToPods),
        Target::Node { .. } => Some(Way::ToNodePorts),
        Target::Address(_) => None,
    })
}
