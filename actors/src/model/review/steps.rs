//! The steps of one review.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::context::Balancers;
use super::placing::Placer;
use super::{Context, Memory, joint, moves};
use crate::model::balancer::{Decision, Retire, Spec};
use crate::model::pool::QueueKey;
use crate::model::{Balancer, Batch, Entry, Event, Name, ObjectRef, Pool, PoolEvent as E, Reason};

/// Returns whether any claim waits for listeners that are on their way out.
pub(crate) fn review(pool: &mut Pool, batch: &mut Batch, context: &Context, memory: &mut Memory) -> bool {
    let start = batch.mark();
    batch.run(pool, E::Reviewed { is_patient: context.is_patient, obtainable: BTreeSet::new() }, None);
    let found_obtainable = RefCell::new(BTreeSet::new());
    let can_get_address = &|spec: &Spec, address: &str| {
        let can_get = (context.can_get_address)(spec, address);
        found_obtainable.borrow_mut().extend(can_get.then(|| address.to_owned()));
        can_get
    };
    let is_waiting = decide(pool, batch, &Context { can_get_address, ..*context }, memory);

    match batch.since(start) {
        [Entry { event: Event::Pool(_, E::Reviewed { obtainable, .. }), .. }, _, ..] => {
            *obtainable = found_obtainable.into_inner();
        }
        _ => batch.rewind(start),
    }
    is_waiting
}

fn decide(pool: &mut Pool, batch: &mut Batch, context: &Context, memory: &mut Memory) -> bool {
    let balancers = context.balancers_of(pool);
    memory.follow(&balancers);
    if let Some(open) = memory.end_standstill() {
        let pool_before = pool.clone();
        let start = batch.mark();
        let known = open.iter().filter_map(|claim| pool.claims.get(claim));
        let queue = known.filter(|it| !it.is_settled()).map(|it| QueueKey::of(it)).collect();
        review_claims(pool, batch, context, memory, &balancers, queue);
        if memory.is_at_standstill() {
            return false;
        }
        // The other claims may have news now, and what is decided must not depend on the memory.
        *pool = pool_before;
        batch.rewind(start);
    }
    let queue = pool.unsettled().cloned().collect();
    review_claims(pool, batch, context, memory, &balancers, queue)
}

/// Reviews `queue`, and the settled claims that may have to change.
fn review_claims(
    pool: &mut Pool,
    batch: &mut Batch,
    context: &Context,
    memory: &mut Memory,
    balancers: &Balancers,
    mut queue: BTreeSet<QueueKey>,
) -> bool {
    let start = batch.mark();
    queue.extend(disturbed_claims(pool, balancers, context));
    for key in &queue {
        hear_answer(pool, batch, &key.claim, balancers);
        moves::cancel_if_needless(pool, batch, &key.claim, balancers);
    }
    queue.extend(remove_closed_balancers(pool, batch, balancers));

    let claims: Vec<_> = queue.into_iter().map(|key| key.claim).collect();
    let under_way = memory.under_way(pool, balancers, &claims);
    let is_waiting = Placer::new(context, balancers, &claims, under_way).place_all(pool, batch);
    retire_empty_balancers(pool, batch, balancers);

    let only_waits = |entry: &Entry| matches!(entry.event, Event::Pool(_, E::CapacitySeen { .. } | E::Waiting { .. }));
    if !is_waiting && batch.since(start).iter().all(only_waits) {
        memory.begin_standstill(pool, claims);
    }
    is_waiting
}

fn disturbed_claims(pool: &Pool, balancers: &Balancers, context: &Context) -> BTreeSet<QueueKey> {
    let known = |claim: &ObjectRef| pool.claims.get(claim).map(|known| &**known);
    let mut queue = BTreeSet::new();
    for balancer in balancers.values() {
        queue.extend(may_have_to_move(balancer).into_iter().filter_map(known).map(QueueKey::of));
    }
    let moving = pool.moving_claims().filter_map(known);
    queue.extend(moving.filter(|it| moves::needless_place(it, balancers).is_some()).map(QueueKey::of));
    let joint = pool.joint_claims().filter_map(known);
    queue.extend(joint.filter(|it| !joint::is_at_rest(pool, it, context.recorded)).map(QueueKey::of));
    queue
}

fn may_have_to_move(balancer: &Balancer) -> Vec<&ObjectRef> {
    if balancer.controls.drain {
        return balancer.reservations.keys().collect();
    }
    let reservations = balancer.ungranted_reservations().chain(balancer.misaddressed_reservations());
    reservations.map(|reservation| &reservation.request.owner.claim).collect()
}

fn hear_answer(pool: &mut Pool, batch: &mut Batch, claim: &ObjectRef, balancers: &Balancers) {
    // A refused move puts the claim back on its old reservation, which may have an answer of its own.
    while let Some(reservation) = pool.claims.get(claim).and_then(|known| known.reservation.clone()) {
        let Some(balancer) = balancers.get(&reservation.balancer) else { return };
        let Some(arrived) = reservation.on(balancer) else { return };
        let refusal = match &arrived.decision {
            Decision::Refused(reason) => Some(reason.clone()),
            _ if reservation.granted => return,
            Decision::Granted => None,
            // It was granted, and then edited before the pool heard.
            _ if balancer.listeners_of(claim).next().is_some() => None,
            _ => return,
        };
        let answer = E::Answered { claim: claim.clone(), balancer: reservation.balancer, refusal };
        batch.run(pool, answer, Some(arrived.decided));
    }
}

/// Returns the claims that were still on them, which need a new place. After a recovery from a stale
/// copy, a retiring balancer can have claims, and may close before its refusal is heard.
fn remove_closed_balancers(pool: &mut Pool, batch: &mut Batch, balancers: &Balancers) -> Vec<QueueKey> {
    let closed = pool.balancers.iter().filter(|(name, it)| it.retire.is_some() && !balancers.contains_key(*name));
    let closed: Vec<Name> = closed.map(|(name, _)| name.clone()).collect();
    let mut homeless = Vec::new();
    for balancer in closed {
        for known in pool.claims.clone().values() {
            if known.reservation.as_ref().is_some_and(|reservation| reservation.balancer == balancer) {
                let claim = known.request.owner.claim.clone();
                let reason = Reason::Unschedulable;
                batch.run(pool, E::GivenBack { claim, balancer: balancer.clone(), reason }, None);
                homeless.push(QueueKey::of(known));
            }
        }
        batch.run(pool, E::Removed { balancer }, None);
    }
    homeless
}

fn retire_empty_balancers(pool: &mut Pool, batch: &mut Batch, balancers: &Balancers) {
    for (name, balancer) in balancers {
        let unwanted = balancer.controls.remove;
        if balancer.cannot_be_taken_back() {
            give_up(pool, batch, balancer);
        } else if has_no_use_for(pool, balancer)
            && let Some(retire) = pool.retirement(name, unwanted)
        {
            if balancer.is_being_taken_back() {
                give_up(pool, batch, balancer);
            } else {
                batch.run(pool, E::Emptied { balancer: name.clone(), unwanted }, Some(balancer.seq));
            }
            let is_retained_by_deletion = pool.spec.deleting && retire == Retire::Retain;
            if !unwanted && (is_retained_by_deletion || balancer.is_being_taken_back()) {
                remember(pool, batch, balancer);
            }
        }
    }
}

/// Whatever the pool's policy is, Berth must not delete what may no longer be its own.
fn give_up(pool: &mut Pool, batch: &mut Batch, balancer: &Balancer) {
    let name = &balancer.name;
    let is_retired = pool.balancers.get(name).is_none_or(|own| own.retire.is_some());
    if !is_retired && !pool.has_reservation_on(name) {
        batch.run(pool, E::Retired { balancer: name.clone(), retire: Retire::Retain }, Some(balancer.seq));
    }
}

fn remember(pool: &mut Pool, batch: &mut Batch, balancer: &Balancer) {
    let was_created = balancer.handle.is_some() || balancer.is_being_taken_back();
    if was_created && let Some(id) = balancer.record_id() {
        batch.run(pool, E::Retained { balancer: balancer.name.clone(), id: id.to_owned() }, Some(balancer.seq));
    }
}

/// A cooling port keeps a balancer, so that its owner can come back, unless nobody can. It then cools on without it.
fn has_no_use_for(pool: &Pool, balancer: &Balancer) -> bool {
    let is_closed = pool.spec.deleting || balancer.controls.remove || balancer.spec.delisted;
    balancer.is_empty() || is_closed && balancer.reservations.is_empty() && balancer.listeners.is_empty()
}
