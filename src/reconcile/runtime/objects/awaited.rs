//! After a cluster was rebuilt, its objects arrive in any order. Until one has, it keeps its ports and no backends.

use berth_actors::model::{ObjectRef, Seen};
use berth_actors::{Desired, DesiredBackends, DesiredClaim, DesiredPool};

use super::Reader;
use crate::cluster::POOLS;

/// Whether the door has found the subject's object.
pub(super) fn has_arrived(all: &[Desired]) -> bool {
    all.iter().any(|desired| !matches!(desired, Desired::Pool(_, None, _)))
}

/// What a subject desires while it is on its way.
pub(super) fn meanwhile(reader: &Reader, subject: &ObjectRef, seen: &Seen) -> Vec<Desired> {
    if subject.kind() == POOLS.id {
        return vec![Desired::Pool(subject.name().into(), Some(DesiredPool::Frozen), seen.clone())];
    }
    let without_backends = |claim: ObjectRef| {
        let mut backends = Vec::new();
        for (pool, request) in reader.held(&claim) {
            let empty =
                |port: &_| DesiredBackends { pool: pool.clone(), port: Clone::clone(port), wanted: Default::default() };
            backends.extend(request.ports.iter().map(empty));
        }
        Desired::Claim(claim, Some(DesiredClaim { backends, ..DesiredClaim::default() }), seen.clone())
    };
    let claims: std::collections::BTreeSet<_> = reader.recorded_claims(subject).into_values().collect();
    claims.into_iter().map(without_backends).collect()
}
