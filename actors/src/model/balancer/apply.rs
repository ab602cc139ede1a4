//! How each event changes a balancer.

use std::sync::Arc;

use super::{
    BackendKey, Backends, Balancer, BalancerEvent as E, Cooling, Decision, Failure, Grant, Kind, Listener, Op, Origin,
    Release, Reservation, Spec, Standalone, StrayCheck, TenureEnd, merge_cooldowns,
};
use crate::model::allocate::clash;
use crate::model::packing::in_two_passes;
use crate::model::{Attributes, DesiredPort, ListenerKey, Machine, Meta, Millis, ObjectRef, Placement};

impl Balancer {
    pub(super) fn apply_event(&mut self, event: &E, meta: Meta) {
        match event {
            E::Closed {} => {
                *self = Self::new(self.name.clone());
                return;
            }
            E::Configured { spec } => self.configure(spec, meta),
            E::ControlsSet { controls, seen } => {
                let order = self.drain_order.take().unwrap_or_else(|| (meta.seq, seen.clone()));
                self.drain_order = controls.drain.then_some(order);
                self.controls = controls.clone();
            }
            E::ListChanged { to, .. } => {
                let old = self.shared_ranges();
                self.list = to.clone();
                self.stamp = meta.stamp();
                self.doubt_safeguards(&old, false, meta);
            }
            E::Cordoned { .. } => self.is_out_of_service = true,
            E::Uncordoned {} => self.is_out_of_service = false,
            E::TakenOver { copy } => self.recover(Some(copy), meta),
            E::AddressChanged { to, .. } => {
                self.address = Some(to.clone());
                self.stamp = meta.stamp();
            }
            E::Recovered { copy } => self.recover(copy.as_deref(), meta),
            E::Adopted { handle, outdated } => {
                self.set_handle(handle, handle.get("address").cloned(), meta);
                if *outdated {
                    self.outdated = Some(meta.seq);
                }
            }
            E::Created { handle, address } => self.set_handle(handle, address.clone(), meta),
            E::Updated { as_of } => {
                self.outdated.take_if(|changed| *changed <= *as_of);
                self.failure = None;
            }
            E::Deleted {} | E::LetGo { .. } => self.end(meta),
            E::BackendsDoubted {} => self.doubt_backends(meta),
            E::ForeignBackendsSeen { listener, addresses } => {
                self.change_listener(listener, |listener| listener.foreign_backends = addresses.clone());
            }
            E::InventoryTaken { report } => self.apply_inventory(report, meta),
            E::DriverFailed { op, kind, message, attempts, .. } => {
                let since = self.failure_of(op).map_or(meta.time, |failure| failure.since);
                self.set_failure(op, Failure { kind: *kind, message: message.clone(), attempts: *attempts, since });
            }

            E::Assigned { request, numbers, reservation } => {
                let known = self.reservations.get(&request.owner.claim);
                let reservation = Reservation {
                    id: *reservation,
                    request: request.clone(),
                    numbers: numbers.clone(),
                    ranges: known.and_then(|known| known.ranges.clone()),
                    target: known.and_then(|known| known.target.clone()),
                    decision: Decision::Undecided,
                    decided: meta.seq,
                };
                self.set_reservation(&request.owner.claim, Some(reservation));
            }
            E::RangesAsked { claim, ranges, .. } => {
                if let Some(reservation) = self.reservations.get_mut(claim) {
                    Arc::make_mut(reservation).ranges = Some(ranges.clone());
                }
            }
            E::Retargeted { claim, target, .. } => {
                if let Some(reservation) = self.reservations.get_mut(claim) {
                    Arc::make_mut(reservation).target = Some(target.clone());
                }
            }
            E::Released { claim } => self.set_reservation(claim, None),
            E::ClaimGranted { claim } => self.set_decision(claim, Decision::Granted, meta),
            E::ClaimRefused { claim, reason } => self.set_decision(claim, Decision::Refused(reason.clone()), meta),
            E::ClaimDelayed { claim, reason, movable } => {
                self.set_decision(claim, Decision::Waiting { reason: reason.clone(), movable: *movable }, meta);
            }

            E::PortGranted { owner, listener, desired, placement, chosen, .. } => {
                let grant = Grant {
                    owner: owner.clone(),
                    desired: desired.clone(),
                    placement: Placement::clone(placement),
                    chosen: *chosen,
                    id: meta.id(0),
                    stamp: meta.stamp(),
                    handle: None,
                    outdated: false,
                    unenforced: Vec::new(),
                    adopted: false,
                    awaited: false,
                    widens_from: None,
                    granted: meta.time,
                    serving: None,
                    released: None,
                };
                self.add_listener(listener, grant, meta);
            }
            E::ListenersOffered { claim, listeners } => self.set_offer(claim, listeners),
            E::ListenerAdopted { listener, adopted, .. } => self.adopt_listener(listener, adopted, meta),
            E::PortAmended { listener, .. }
            | E::AccessChanged { listener, .. }
            | E::PortReleasing { listener, .. }
            | E::ListenerRefused { listener, .. }
            | E::ListenerDelegated { listener, .. }
            | E::ListenerCreated { listener, .. }
            | E::ListenerFound { listener, .. }
            | E::ListenerUpdated { listener, .. } => {
                if self.listeners.contains_key(listener) {
                    self.change_listener(listener, |listener| listener.apply(event, meta));
                    self.stamp = meta.stamp();
                }
            }
            E::PortFreed { listener, cooling_until, is_remembered, .. } => {
                self.free(listener, *cooling_until, *is_remembered, meta);
            }
            E::CooldownEnded { listener, .. } => {
                self.cooling.remove(listener);
                self.stamp = meta.stamp();
            }
            E::CooldownsInherited { ports, .. } => {
                merge_cooldowns(&mut self.cooling, ports);
                for (key, cooling) in ports.iter().filter(|(key, _)| key.route.is_none()) {
                    self.remember_release(key, &cooling.claim, &cooling.desired, meta);
                }
                self.stamp = meta.stamp();
            }
            E::CooldownsLeft { address, .. } => {
                // After a change of address it keeps them, for clients that follow it there.
                if self.address.as_ref() == Some(address) {
                    self.cooling.clear();
                    self.stamp = meta.stamp();
                }
            }
            E::TenureEnded { tenure, because: TenureEnd::TargetChanged | TenureEnd::AddressChanged } => {
                self.change_listener(&tenure.listener, |listener| Arc::make_mut(&mut listener.grant).renew(meta.time));
                self.stamp = meta.stamp();
            }
            E::ListenerHeldBack { listener, .. } => self.change_listener(listener, |it| it.was_held_back = true),
            E::BackendsWithheld { listener, .. } => self.change_listener(listener, |it| it.is_withholding = true),
            E::PortEmptied { listener, .. } | E::PortRestored { listener, .. } => {
                self.change_listener(listener, |listener| listener.apply(event, meta));
            }
            E::TenureEnded { .. }
            | E::TenureLost { .. }
            | E::ListenerDeleted { .. }
            | E::BackendsKept { .. }
            | E::RangesEdited { .. } => {}

            E::BackendsChanged { listener, .. }
            | E::BackendsAdopted { listener, .. }
            | E::BackendAbandoned { listener, .. }
            | E::BackendResolved { listener, .. }
            | E::BackendRegistered { listener, .. }
            | E::BackendDraining { listener, .. }
            | E::BackendDeregistered { listener, .. }
            | E::BackendDropped { listener, .. } => self.apply_to_backends(listener.as_ref(), event, meta),
        }
        self.seq = meta.seq;
    }

    fn configure(&mut self, spec: &Arc<Spec>, meta: Meta) {
        let old_ranges = self.shared_ranges();
        let old = std::mem::replace(&mut self.spec, spec.clone());
        self.stamp = meta.stamp();
        self.revised = meta.stamp();
        let is_new = !self.exists();
        if is_new {
            self.has_inventory = matches!(spec.origin, Origin::Created { .. });
            if spec.kind == Kind::Standalone {
                let backends = Backends::default();
                self.standalone =
                    Some(Standalone { backends, first_record: meta.seq, since: meta.time, released: None });
            }
            if let Origin::Existing { handle } = &spec.origin {
                self.set_handle(handle, handle.get("address").cloned(), meta);
            }
        }

        let Some(standalone) = &mut self.standalone else {
            return self.doubt_safeguards(&old_ranges, old.driver != spec.driver, meta);
        };
        if spec.retire.is_some() && standalone.released.is_none() {
            standalone.released = Some(meta.time);
            standalone.backends.leave_all(meta.seq);
        } else if !is_new && old.attributes != spec.attributes {
            // Drivers get the balancer's attributes with each backend, so those go again too.
            standalone.backends.revise_all(meta.seq);
            self.outdated = Some(meta.seq);
        }
    }

    fn set_handle(&mut self, handle: &Attributes, address: Option<String>, meta: Meta) {
        self.handle = Some(Arc::new(handle.clone()));
        self.address = address;
        self.failure = None;
        self.stamp = meta.stamp();
        self.revised = meta.stamp();
    }

    fn end(&mut self, meta: Meta) {
        self.gone = true;
        self.failure = None;
        self.stamp = meta.stamp();
        self.listeners.clear();
        self.standalone = None;
        self.rebuild_indexes();
    }

    fn set_decision(&mut self, claim: &ObjectRef, decision: Decision, meta: Meta) {
        if let Some(known) = self.reservations.get(claim) {
            let decided = Reservation { decision, decided: meta.seq, ..Reservation::clone(known) };
            self.set_reservation(claim, Some(decided));
        }
    }

    fn add_listener(&mut self, key: &ListenerKey, grant: Grant, meta: Meta) {
        self.withdraw_offers_of(key);
        self.released.forget(key.socket());
        // The port's cooldown ends, whether its last owner is back or has handed it over.
        self.cooling.retain(
            |other, cooling| {
                if cooling.claim == grant.owner.claim { other != key } else { !clash(other, key) }
            },
        );
        let listener = Arc::new(Listener::new(Arc::new(grant), meta.stamp()));
        self.remove_listener(key);
        self.index.put_listener(key, &listener);
        self.listeners.insert(key.clone(), listener);
        self.stamp = meta.stamp();
    }

    fn remove_listener(&mut self, key: &ListenerKey) -> Option<Arc<Listener>> {
        let listener = self.listeners.remove(key)?;
        self.index.remove_listener(key, &listener);
        Some(listener)
    }

    fn free(&mut self, key: &ListenerKey, cooling_until: Option<Millis>, is_remembered: bool, meta: Meta) {
        self.stamp = meta.stamp();
        let Some(freed) = self.remove_listener(key) else { return };
        let Grant { owner, desired, .. } = &*freed.grant;
        if let Some(until) = cooling_until {
            let cooling =
                Cooling { claim: owner.claim.clone(), desired: desired.clone(), until, inherited_length: None };
            self.cooling.insert(key.clone(), Arc::new(cooling));
        }
        if is_remembered {
            self.remember_release(key, &owner.claim, desired, meta);
        }
    }

    fn remember_release(&mut self, key: &ListenerKey, claim: &ObjectRef, port: &DesiredPort, meta: Meta) {
        let Meta { seq, time, .. } = meta;
        self.released.remember(Release {
            socket: key.socket(),
            claim: claim.clone(),
            wanted: port.wanted.clone(),
            seq,
            time,
        });
    }

    fn set_failure(&mut self, op: &Op, failure: Failure) {
        match (op.listener(), op.backend()) {
            (Some(key), Some(backend)) => self.change_listener(key, |listener| {
                listener.backends.change(backend, |backend| backend.failure = Some(Box::new(failure)));
            }),
            (None, Some(backend)) => {
                if let Some(standalone) = &mut self.standalone {
                    standalone.backends.change(backend, |backend| backend.failure = Some(Box::new(failure)));
                }
            }
            (Some(key), None) => self.change_listener(key, |listener| listener.failure = Some(failure)),
            (None, None) => self.failure = Some(failure),
        }
    }

    fn apply_to_backends(&mut self, key: Option<&ListenerKey>, event: &E, meta: Meta) {
        if let Some(key) = key {
            self.change_listener(key, |listener| {
                listener.backends.apply(event, listener.grant.released.is_none(), meta);
                if let E::BackendRegistered { address, .. } = event {
                    listener.foreign_backends.remove(&**address);
                }
                if matches!(event, E::BackendsChanged { .. }) {
                    listener.is_withholding = false;
                    if listener.has_stale_backends() {
                        listener.stray_check = StrayCheck::Due;
                    }
                }
            });
        } else if let Some(standalone) = &mut self.standalone {
            standalone.backends.apply(event, standalone.released.is_none(), meta);
        }
    }
}

impl Grant {
    /// Starts a new tenure on the same listener.
    fn renew(&mut self, now: Millis) {
        self.granted = now;
        self.serving = self.serving.and(Some(now));
    }
}

impl Listener {
    fn apply(&mut self, event: &E, meta: Meta) {
        match event {
            E::PortAmended { owner, desired, placement, chosen, .. } => {
                if self.grant.desired.settings != desired.settings {
                    self.outdate(meta);
                }
                let grant = Arc::make_mut(&mut self.grant);
                if grant.owner.uid != owner.uid {
                    grant.renew(meta.time);
                }
                grant.owner = owner.clone();
                grant.desired = desired.clone();
                grant.placement = Placement::clone(placement);
                grant.chosen = *chosen;
            }
            E::AccessChanged { to, .. } => {
                self.outdate(meta);
                Arc::make_mut(&mut self.grant).desired.settings.source_ranges = to.clone();
            }
            E::PortReleasing { .. } => {
                Arc::make_mut(&mut self.grant).released = Some(meta.time);
                self.revised = meta.stamp();
                self.failure = None;
                self.refusal = None;
                self.stray_check = StrayCheck::NotNeeded;
                self.backends.leave_all(meta.seq);
            }
            E::ListenerDelegated { unenforced, .. } => {
                let grant = Arc::make_mut(&mut self.grant);
                grant.awaited = true;
                grant.unenforced = unenforced.clone();
                self.failure = None;
                self.refusal = None;
            }
            E::ListenerCreated { handle, unenforced, .. } => {
                let grant = Arc::make_mut(&mut self.grant);
                grant.awaited = false;
                grant.handle = Some(Arc::new(handle.clone()));
                grant.unenforced = unenforced.clone();
                grant.serving.get_or_insert(meta.time);
                self.failure = None;
                self.refusal = None;
            }
            E::ListenerFound { .. } => {
                Arc::make_mut(&mut self.grant).serving.get_or_insert(meta.time);
            }
            E::ListenerUpdated { unenforced, as_of, .. } => {
                let grant = Arc::make_mut(&mut self.grant);
                if self.revised.seq <= *as_of {
                    grant.outdated = false;
                    grant.unenforced = unenforced.clone();
                    self.assured = None;
                    self.lost_ranges = None;
                    self.refusal = None;
                }
                self.failure = None;
            }
            E::ListenerRefused { refusal, .. } => {
                if refusal.closes_listener && self.grant.handle.is_some() {
                    let grant = Arc::make_mut(&mut self.grant);
                    grant.handle = None;
                    grant.awaited = true;
                } else if self.grant.handle.is_some() {
                    let unenforced = &mut Arc::make_mut(&mut self.grant).unenforced;
                    unenforced.retain(|name| !refusal.settings.contains(name));
                    unenforced.extend(refusal.settings.iter().cloned());
                }
                self.refusal = Some(refusal.clone());
                self.failure = None;
            }
            E::PortEmptied { .. } => {
                self.is_emptied = true;
                self.is_withholding = true;
                self.backends.leave_all(meta.seq);
                if self.has_stale_backends() {
                    self.stray_check = StrayCheck::Due;
                }
            }
            E::PortRestored { .. } => self.is_emptied = false,
            _ => {}
        }
    }
}

impl Backends {
    /// `is_live`: what they stand behind has not been released.
    fn apply(&mut self, event: &E, is_live: bool, meta: Meta) {
        match event {
            E::BackendsChanged { claim, joined, left, .. } => {
                let key_of = |target: &Arc<_>| BackendKey { claim: claim.clone(), target: Arc::clone(target) };
                for target in left {
                    self.leave(&key_of(target), meta.seq);
                }
                for (index, (target, spec)) in in_two_passes(joined.iter().enumerate()) {
                    self.join(key_of(target), spec, meta.id(index), meta.seq);
                }
            }
            E::BackendsAdopted { backends, .. } => self.adopt(backends, is_live, meta.seq),
            E::BackendResolved { backend, address, .. } => self.change(backend, |backend| {
                backend.address = Some(address.clone());
                backend.failure = None;
            }),
            E::BackendRegistered { backend, injected, as_of, .. }
            | E::BackendDraining { backend, injected, as_of, .. } => {
                let is_wanted = self.wanted.contains_key(backend);
                self.change(backend, |backend| {
                    backend.registered = is_wanted && backend.revised <= *as_of;
                    backend.confirmed = Some(meta.seq);
                    backend.failure = None;
                    if !injected.is_empty() {
                        backend.injected = injected.clone();
                    }
                });
            }
            E::BackendDeregistered { backend, .. } | E::BackendDropped { backend, .. } => {
                self.take_leaving(backend);
            }
            E::BackendAbandoned { backend, .. } => self.forget(backend),
            _ => {}
        }
    }
}
