//! A balancer's rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Balancer, BalancerEvent as E, Listener, Origin, Retire, Standing, Tenure};
use crate::model::{ListenerKey, ObjectRef, Owner, PortAsk, Reason, Request, Step};

pub(super) fn decide(step: &mut Step<Balancer>, input: &E) {
    match input {
        E::MembersChanged { listener, .. }
        | E::BackendResolved { listener, .. }
        | E::BackendsAdopted { listener, .. } => {
            return drop_shared_holders(step, listener);
        }
        E::Closed {} | E::TenureLost { .. } => return,
        E::Setback { .. } | E::ListenerCreated { .. } | E::ListenerUpdated { .. } => return,
        _ if input.is_about_backends() => return,
        E::Released { claim } => release_except(step, claim, &BTreeSet::new()),
        E::ListenerDeleted { listener, .. } => free(step, listener, false),
        _ => {}
    }
    free_without_driver(step);
    let open = step.state().tenancies.values();
    let open = open.filter(|tenancy| matches!(tenancy.standing, Standing::Undecided | Standing::Waiting { .. }));
    let mut open: Vec<_> = open.cloned().collect();
    open.sort_by_key(|tenancy| (tenancy.request.created, tenancy.ticket));
    for tenancy in open {
        settle(step, &tenancy.request);
    }
    let_go(step);
}

/// A backend leaves only with its last holder.
fn drop_shared_holders(step: &mut Step<Balancer>, key: &ListenerKey) {
    let Some(listener) = step.state().listeners.get(key).filter(|held| !held.leaving.is_empty()) else { return };
    let wanted = listener.addresses();
    let shared = listener.leaving.iter().filter(|(_, old)| old.address.as_deref().is_some_and(|a| wanted.contains(a)));
    for holder in shared.map(|(holder, _)| holder.clone()).collect::<Vec<_>>() {
        step.emit(E::HolderDropped { listener: key.clone(), holder });
    }
}

/// Grants a request whole, or says why not.
fn settle(step: &mut Step<Balancer>, request: &Request) {
    let (owner, claim) = (&request.owner, &request.owner.claim);
    let is_new = step.state().listeners_of(claim).next().is_none();
    if is_new && !step.state().is_schedulable() {
        return step.emit(E::ClaimRefused { claim: claim.clone(), reason: Reason::Unschedulable });
    }
    let mut plan = step.state().plan(request);
    if request.lacks_numbers() {
        plan.outcome = Err(Reason::NO_COMMON_NUMBER);
    }
    if plan.outcome.is_err() && request.is_joint() {
        // A number that its pools no longer agree on is given back, unless clients may know it.
        for (ask, key) in request.ports.iter().zip(&mut plan.current) {
            key.take_if(|key| ask.number() != Some(key.port) && !step.state().has_served(key));
        }
    }
    let keeps_all =
        plan.outcome.as_ref().is_ok_and(|keys| keys.iter().map(Some).eq(plan.current.iter().map(Option::as_ref)));
    if !step.state().surveyed && !keeps_all {
        return delay(step, claim, Reason::Surveying, false);
    }

    let current: Vec<_> = plan.current.iter().flatten().cloned().collect();
    // A port that is to be renumbered stays until its new number is certain.
    let stays = |index: usize, key: &ListenerKey| plan.outcome.as_ref().ok().is_none_or(|keys| keys[index] == *key);
    let mut staying = BTreeSet::new();
    for (index, (ask, key)) in request.ports.iter().zip(&plan.current).enumerate() {
        if let Some(key) = key.as_ref().filter(|key| stays(index, key)) {
            amend(step, owner, key, ask);
            staying.insert(key.clone());
        }
    }
    release_except(step, claim, &staying);

    let is_movable = plan.is_movable(request);
    let keys = match plan.outcome {
        Ok(keys) => keys,
        Err(reason) if current.is_empty() => return step.emit(E::ClaimRefused { claim: claim.clone(), reason }),
        Err(reason) => return delay(step, claim, reason, is_movable),
    };
    let new: Vec<_> = request.ports.iter().zip(&keys).filter(|(_, key)| !staying.contains(key)).collect();
    if step.state().must_wait_for(&new.iter().map(|(_, key)| *key).collect::<Vec<_>>()) {
        return delay(step, claim, Reason::Releasing, false);
    }
    for (ask, key) in new {
        let displaced_by = displacement(step.state(), request, ask, key);
        let legacy = step.state().legacy(claim, key).cloned();
        step.emit(E::PortGranted { owner: owner.clone(), listener: key.clone(), ask: ask.clone(), displaced_by });
        if let Some(legacy) = legacy {
            step.emit(E::ListenerAdopted { claim: claim.clone(), listener: key.clone(), legacy });
        }
    }
    step.emit(E::ClaimGranted { claim: claim.clone() });
}

fn displacement(state: &Balancer, request: &Request, ask: &PortAsk, granted: &ListenerKey) -> Option<Reason> {
    let port = ask.wanted.port;
    if granted.port == port || ask.exact.is_some() {
        return None;
    }
    state.obstacle(request, &ask.wanted).or((!state.spec.rules.allows(port)).then_some(Reason::PortNotAllowed { port }))
}

fn delay(step: &mut Step<Balancer>, claim: &ObjectRef, reason: Reason, movable: bool) {
    let standing = Standing::Waiting { reason: reason.clone(), movable };
    if step.state().tenancies.get(claim).is_some_and(|tenancy| tenancy.standing != standing) {
        step.emit(E::ClaimDelayed { claim: claim.clone(), reason, movable });
    }
}

fn amend(step: &mut Step<Balancer>, owner: &Owner, key: &ListenerKey, ask: &PortAsk) {
    let Some(grant) = step.state().listeners.get(key).map(|listener| listener.grant.clone()) else { return };
    if grant.owner.uid != owner.uid {
        end_tenure(step, key);
    }
    if grant.owner != *owner || grant.ask != *ask {
        step.emit(E::PortAmended { owner: owner.clone(), listener: key.clone(), ask: ask.clone() });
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
    let is_abandoned = |listener: &Listener| state.orders.abandon.contains(&listener.grant.id);
    let released = state.listeners.iter().filter(|(key, listener)| !key.is_implicit() && !listener.is_live());
    let free_now = released.filter(|(_, listener)| state.handle.is_none() || is_abandoned(listener));
    for (key, abandoned) in free_now.map(|(key, held)| (key.clone(), is_abandoned(held))).collect::<Vec<_>>() {
        free(step, &key, abandoned);
    }
}

fn free(step: &mut Step<Balancer>, key: &ListenerKey, abandoned: bool) {
    let state = step.state();
    let Some(claim) = state.listeners.get(key).map(|listener| listener.grant.owner.claim.clone()) else { return };
    // Nobody can have dialled a balancer that never existed.
    let cooldown = Some(state.spec.rules.cooldown).filter(|cooldown| *cooldown > 0 && state.handle.is_some());
    let cooling_until = cooldown.map(|cooldown| step.meta().time.saturating_add(cooldown));
    end_tenure(step, key);
    step.emit(E::PortFreed { claim, listener: key.clone(), cooling_until, abandoned });
}

fn end_tenure(step: &mut Step<Balancer>, key: &ListenerKey) {
    let (state, now) = (step.state(), step.meta().time);
    let Some(tenure) = state.listeners.get(key).map(|listener| state.tenure(key, &listener.grant)) else { return };
    let tenure = Tenure { released: tenure.released.or(Some(now)), ended: Some(now), ..tenure };
    step.emit(E::TenureEnded { tenure: Arc::new(tenure) });
}

fn let_go(step: &mut Step<Balancer>) {
    let state = step.state();
    let Some(retire) = state.spec.retire.filter(|_| !state.gone) else { return };
    let abandoned = state.record_id().is_some_and(|id| state.orders.abandon.contains(id));
    let is_kept = retire == Retire::Retain || matches!(state.spec.origin, Origin::Existing { .. });
    if (is_kept || abandoned) && state.listeners.keys().all(ListenerKey::is_implicit) {
        step.emit(E::LetGo { handle: state.handle.as_deref().cloned(), abandoned });
    }
}
