//! Calling off a move that has lost its cause, such as a drain, before any client could know of the new place.

use super::context::Balancers;
use crate::model::pool::{Pool, PoolClaim, PoolEvent as E, Reservation};
use crate::model::{Batch, ObjectRef};

/// The claim's new reservation, if its old one will do after all.
pub(super) fn needless_place<'a>(known: &'a PoolClaim, balancers: &Balancers) -> Option<&'a Reservation> {
    let (new, old) = (known.reservation.as_ref()?, known.previous.as_ref()?);
    let (home, destination) = (balancers.get(&old.balancer)?, balancers.get(&new.balancer)?);
    let placement = &known.request.placement;
    let has_its_numbers = !placement.is_joint() || old.numbers == known.numbers;
    let may_stay = !home.controls.drain
        && !home.lacks_address(placement.address.as_deref())
        && old.request == known.request
        && has_its_numbers
        && old.is_granted_on(home);
    let is_known = destination.listeners_of(&known.request.owner.claim).any(|(_, it)| it.grant.is_handed_over());
    (may_stay && !is_known).then_some(new)
}

pub(super) fn cancel_if_needless(pool: &mut Pool, batch: &mut Batch, claim: &ObjectRef, balancers: &Balancers) {
    let Some(known) = pool.claims.get(claim).cloned() else { return };
    let Some((new, old)) = needless_place(&known, balancers).zip(known.previous.as_ref()) else { return };
    let cause = balancers.get(&old.balancer).map(|home| home.seq);
    let (balancer, stays_on) = (new.balancer.clone(), old.balancer.clone());
    batch.run(pool, E::MoveCancelled { claim: claim.clone(), balancer, stays_on }, cause);
}
