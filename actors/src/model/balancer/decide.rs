//! A balancer's rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::access::{follow_ranges, guard, set_ranges};
use super::list::follow_list;
use super::{
    Backends, Balancer, BalancerEvent as E, Decision, FailureKind, Grant, Op, Origin, Reservation, Retire, Tenure,
    TenureEnd, Terms,
};
use crate::model::{DesiredPort, ListenerKey, NumbersByPort, ObjectRef, Owner, Reason, Step};

pub(super) fn decide(step: &mut Step<Balancer>, input: &E) {
    follow_outage(step);
    match input {
        E::BackendsChanged { listener, .. }
        | E::BackendResolved { listener, .. }
        | E::BackendsAdopted { listener, .. } => return drop_shared_backends(step, listener.as_ref()),
        E::Closed {} | E::TenureLost { .. } | E::BackendsDoubted {} | E::ForeignBackendsSeen { .. } => return,
        // The claims that wait for it have to go elsewhere.
        E::DriverFailed { .. } if step.state().cannot_be_taken_back() => {}
        E::ListenerRefused { listener, .. }
        | E::ListenerCreated { listener, .. }
        | E::ListenerDelegated { listener, .. }
        | E::ListenerUpdated { listener, .. }
        | E::DriverFailed { op: Op::UpdateListener(listener), .. } => return guard(step, listener),
        E::RangesAsked { claim, .. } => follow_ranges(step, claim),
        E::Retargeted { claim, .. } => return follow_target(step, claim),
        E::DriverFailed { .. } | E::ListenerHeldBack { .. } | E::ListenerFound { .. } => return,
        E::BackendsWithheld { .. } | E::RangesEdited { .. } => return,
        _ if input.is_about_backends() => return,
        E::Configured { .. } => step.state().reservations.clone().keys().for_each(|claim| follow_ranges(step, claim)),
        E::AddressChanged { from, .. } => {
            end_tenures_at(step, from);
            return leave_cooldowns_at(step, from);
        }
        E::CooldownsInherited { .. } => take_back_cooling_ports(step),
        E::Released { claim } => release_except(step, claim, &BTreeSet::new()),
        E::ListenerDeleted { listener, .. } => free(step, listener, false),
        _ => {}
    }
    free_without_driver(step);
    follow_list(step);
    let open = step.state().ungranted_reservations().filter(|it| !matches!(it.decision, Decision::Refused(_)));
    let mut open: Vec<_> = open.cloned().chain(left_with_other_list(step.state(), input)).collect();
    open.sort_by_key(|reservation| (reservation.request.created, reservation.id));
    for reservation in open {
        settle(step, &reservation);
        follow_list(step);
    }
    // Before the driver gives the address up, since another balancer may have it a moment later.
    if step.state().grants_no_more()
        && let Some(address) = step.state().address.clone()
    {
        leave_cooldowns_at(step, &address);
    }
    let_go(step);
}

/// A granted claim whose new ranges the balancer's list cannot follow, since a neighbour has come after its request.
fn left_with_other_list(state: &Balancer, input: &E) -> Option<Arc<Reservation>> {
    let E::RangesAsked { claim, .. } = input else { return None };
    let granted = state.reservations.get(claim).filter(|it| it.decision == Decision::Granted)?;
    state.has_other_list_than(&granted.request).then(|| granted.clone())
}

fn leave_cooldowns_at(step: &mut Step<Balancer>, address: &str) {
    let ports = step.state().cooldowns_to_leave(step.meta().time);
    if !ports.is_empty() {
        step.emit(E::CooldownsLeft { address: address.to_owned(), ports });
    }
}

/// A new balancer grants ports before its address is known. None of them has a listener yet, so a claim that got
/// a cooling one starts over.
fn take_back_cooling_ports(step: &mut Step<Balancer>) {
    if step.state().handle.is_some() {
        return;
    }
    for (claim, reason) in step.state().claims_on_cooling_ports() {
        delay(step, &claim, reason, false);
        release_except(step, &claim, &BTreeSet::new());
    }
}

/// A balancer that passes no traffic takes no new claims.
fn follow_outage(step: &mut Step<Balancer>) {
    let state = step.state();
    match state.failure.as_ref().filter(|failure| failure.kind == FailureKind::OutOfService) {
        Some(outage) if !state.is_out_of_service => step.emit(E::Cordoned { why: outage.message.clone() }),
        None if state.is_out_of_service => step.emit(E::Uncordoned {}),
        _ => {}
    }
}

/// A tenure is of one address, since another balancer may get that next.
fn end_tenures_at(step: &mut Step<Balancer>, old_address: &str) {
    for (key, listener) in step.state().listeners.clone() {
        let running = Tenure { address: Some(old_address.to_owned()), ..step.state().tenure(&key, &listener.grant) };
        end(step, running, TenureEnd::AddressChanged);
    }
}

/// An address leaves the driver only with the last backend that has it.
fn drop_shared_backends(step: &mut Step<Balancer>, listener: Option<&ListenerKey>) {
    for backend in step.state().backends(listener).map(Backends::leaving_a_shared_address).unwrap_or_default() {
        step.emit(E::BackendDropped { listener: listener.cloned(), backend });
    }
}

/// Grants a reservation whole, or says why not.
fn settle(step: &mut Step<Balancer>, reservation: &Reservation) {
    let Reservation { request, numbers, .. } = reservation;
    let claim = &request.owner.claim;
    let is_new = step.state().listeners_of(claim).next().is_none();
    if is_new && !step.state().is_schedulable() {
        return step.emit(E::ClaimRefused { claim: claim.clone(), reason: Reason::Unschedulable });
    }
    let mut plan = step.state().plan(request, numbers);
    if numbers.are_missing_for(request) {
        plan.outcome = Err(Reason::NoCommonPort);
    }
    if plan.outcome.is_err() && request.placement.is_joint() {
        // A number that its pools no longer agree on is given back, unless clients may know it.
        for (port, key) in request.ports.iter().zip(&mut plan.current) {
            key.take_if(|key| numbers.of(port) != Some(key.port) && !step.state().has_served(key));
        }
    }
    if !step.state().has_inventory && !plan.keeps_every_port() {
        return delay(step, claim, Reason::Surveying, false);
    }

    let mut staying = BTreeSet::new();
    let must_leave = step.state().has_other_list_than(request);
    for (index, (port, current)) in request.ports.iter().zip(&plan.current).enumerate() {
        let Some(key) = current else { continue };
        // A port that is to be renumbered stays until its new number is certain.
        let is_renumbered = plan.outcome.as_ref().is_ok_and(|keys| keys[index] != *key);
        if !is_renumbered {
            amend(step, reservation, key, port, must_leave);
            staying.insert(key.clone());
        }
    }
    release_except(step, claim, &staying);

    let holds_any = plan.current.iter().any(Option::is_some);
    let is_movable = plan.is_movable(request, numbers);
    let keys = match plan.outcome {
        Ok(keys) => keys,
        Err(reason) if holds_any => return delay(step, claim, reason, is_movable),
        Err(reason) => return step.emit(E::ClaimRefused { claim: claim.clone(), reason }),
    };
    let new_keys: Vec<_> = keys.iter().filter(|key| !staying.contains(key)).collect();
    if step.state().must_wait_for(&new_keys) {
        return delay(step, claim, Reason::Releasing, false);
    }
    let former = step.state().former(request);
    for (port, key) in request.ports.iter().zip(&keys) {
        if !staying.contains(key) {
            grant(step, reservation, &former, key, port);
        }
    }
    step.emit(E::ClaimGranted { claim: claim.clone() });
}

fn grant(
    step: &mut Step<Balancer>,
    reservation: &Reservation,
    former: &NumbersByPort,
    key: &ListenerKey,
    port: &DesiredPort,
) {
    let Reservation { request, numbers, .. } = reservation;
    let claim = &request.owner.claim;
    let offered = step.state().offered(claim, key).cloned();
    let mut desired = port.clone();
    desired.settings.source_ranges = step.state().ranges_for(reservation);
    step.emit(E::PortGranted {
        owner: reservation.owner(),
        listener: key.clone(),
        desired,
        placement: request.placement.clone().into(),
        chosen: numbers.of(port),
        grounds: step.state().grounds(request, numbers, former, port, key),
    });
    if let Some(adopted) = offered {
        step.emit(E::ListenerAdopted { claim: claim.clone(), listener: key.clone(), adopted });
    }
}

fn delay(step: &mut Step<Balancer>, claim: &ObjectRef, reason: Reason, movable: bool) {
    let decision = Decision::Waiting { reason: reason.clone(), movable };
    if step.state().reservations.get(claim).is_some_and(|reservation| reservation.decision != decision) {
        step.emit(E::ClaimDelayed { claim: claim.clone(), reason, movable });
    }
}

fn amend(
    step: &mut Step<Balancer>,
    reservation: &Reservation,
    key: &ListenerKey,
    port: &DesiredPort,
    must_leave: bool,
) {
    let Some(old) = step.state().listeners.get(key).map(|listener| listener.grant.owner.clone()) else { return };
    let owner = &reservation.owner();
    if old.uid != owner.uid {
        end_tenure(step, key, TenureEnd::OwnerReplaced);
    } else if old.target != owner.target {
        end_tenure(step, key, TenureEnd::TargetChanged);
    }
    set_ranges(step, key, &step.state().ranges_for(reservation));

    let Some(grant) = step.state().listeners.get(key).map(|listener| listener.grant.clone()) else { return };
    let mut desired = port.clone();
    desired.settings.source_ranges = grant.desired.settings.source_ranges.clone();
    let chosen = reservation.numbers.of(port);
    let mut placement = reservation.request.placement.clone();
    if must_leave {
        // This is what tells its owner's edit from any later one, also after a recovery.
        placement.own_ranges = grant.placement.own_ranges.clone();
    }
    if grant.owner != *owner || grant.desired != desired || grant.placement != placement || grant.chosen != chosen {
        let before = Terms {
            owner: old,
            desired: grant.desired.clone(),
            placement: grant.placement.clone(),
            chosen: grant.chosen,
        };
        step.emit(E::PortAmended {
            owner: owner.clone(),
            listener: key.clone(),
            desired,
            placement: placement.into(),
            chosen,
            before: Some(Arc::new(before)),
        });
        guard(step, key);
    }
}

/// A tenure is of one target, even while the rest of the claim's edit waits.
fn follow_target(step: &mut Step<Balancer>, claim: &ObjectRef) {
    let Some(target) = step.state().reservations.get(claim).map(|it| it.target().cloned()) else { return };
    let grants = step.state().listeners_of(claim).map(|(key, listener)| (key.clone(), listener.grant.clone()));
    for (listener, grant) in grants.filter(|(_, grant)| grant.owner.target != target).collect::<Vec<_>>() {
        end_tenure(step, &listener, TenureEnd::TargetChanged);
        let Grant { owner, desired, placement, chosen, .. } = Grant::clone(&grant);
        let terms = Terms { owner: owner.clone(), desired: desired.clone(), placement: placement.clone(), chosen };
        let before = Some(Arc::new(terms));
        let owner = Owner { target: target.clone(), ..owner };
        step.emit(E::PortAmended { owner, listener, desired, placement: placement.into(), chosen, before });
    }
}

fn release_except(step: &mut Step<Balancer>, claim: &ObjectRef, staying: &BTreeSet<ListenerKey>) {
    let unwanted = step.state().listeners_of(claim).map(|(key, _)| key).filter(|key| !staying.contains(key));
    for listener in unwanted.cloned().collect::<Vec<_>>() {
        step.emit(E::PortReleasing { claim: claim.clone(), listener });
    }
    free_without_driver(step);
}

/// Frees released ports whose listener cannot exist, or that an operator has given up on.
fn free_without_driver(step: &mut Step<Balancer>) {
    let state = step.state();
    if state.handle.is_some() && state.controls.abandon.is_empty() {
        return;
    }
    let mut free_now = Vec::new();
    for (key, listener) in state.unsettled_listeners().filter(|(_, listener)| !listener.is_live()) {
        let abandoned = state.controls.abandon.contains(&listener.grant.id);
        if abandoned || state.handle.is_none() {
            free_now.push((key.clone(), abandoned));
        }
    }
    for (key, abandoned) in free_now {
        free(step, &key, abandoned);
    }
}

fn free(step: &mut Step<Balancer>, key: &ListenerKey, abandoned: bool) {
    let state = step.state();
    let Some(claim) = state.listeners.get(key).map(|listener| listener.grant.owner.claim.clone()) else { return };
    let cooldown = state.spec.rules.cooldown;
    // Nobody can have dialled a balancer that never existed.
    let may_be_known = state.handle.is_some();
    let must_cool = cooldown > 0 && may_be_known;
    // A route shares its number with others.
    let is_remembered = may_be_known && key.route.is_none();
    let cooling_until = must_cool.then(|| step.meta().time.saturating_add(cooldown));
    end_tenure(step, key, TenureEnd::Closed);
    step.emit(E::PortFreed { claim, listener: key.clone(), cooling_until, abandoned, is_remembered });
}

fn end_tenure(step: &mut Step<Balancer>, key: &ListenerKey, because: TenureEnd) {
    let state = step.state();
    if let Some(running) = state.listeners.get(key).map(|listener| state.tenure(key, &listener.grant)) {
        end(step, running, because);
    }
}

fn end(step: &mut Step<Balancer>, running: Tenure, because: TenureEnd) {
    let now = Some(step.meta().time);
    let tenure = Arc::new(Tenure { released: running.released.or(now), ended: now, ..running });
    step.emit(E::TenureEnded { tenure, because });
}

fn let_go(step: &mut Step<Balancer>) {
    let state = step.state();
    let Some(retire) = state.spec.retire else { return };
    let abandoned = state.record_id().is_some_and(|id| state.controls.abandon.contains(id));
    let is_kept = retire == Retire::Retain || matches!(state.spec.origin, Origin::Existing { .. });
    if (is_kept || abandoned) && !state.gone && state.listeners.is_empty() {
        step.emit(E::LetGo { handle: state.handle.as_deref().cloned(), abandoned });
    }
}
