//! The names of claims. An object that claims from several pools has one claim, `NAME/POOL`, on each.

use berth_actors::model::ObjectRef;

/// The object behind a claim.
pub fn object_of(claim: &ObjectRef) -> ObjectRef {
    match claim.name().split_once('/') {
        Some((name, _)) => ObjectRef::new(claim.kind(), claim.namespace(), name),
        None => claim.clone(),
    }
}

/// An object's claim on one of several pools.
pub fn claim_on(object: &ObjectRef, pool: &str) -> ObjectRef {
    ObjectRef::new(object.kind(), object.namespace(), &format!("{}/{pool}", object.name()))
}
