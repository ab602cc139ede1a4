//! How each event changes a balancer.

use std::sync::Arc;

use super::{Balancer, BalancerEvent as E, Cooling, Grant, HolderKey, Listener, Op, Origin, Spec};
use super::{Standing, Sweep, Tenancy, Trouble};
use crate::model::allocate::clash;
use crate::model::{Attributes, ListenerKey, Machine, Meta, ObjectRef, Owner, PortAsk, Protocol};

impl Balancer {
    pub(super) fn apply_event(&mut self, event: &E, meta: Meta) {
        match event {
            E::Configured { spec } => self.configure(spec, meta),
            E::Ordered { orders, .. } => self.orders = orders.clone(),
            E::Closed {} => return *self = Self::new(self.name.clone()),
            E::Recovered { outline } => self.recover(outline.as_deref(), meta),
            E::Adopted { handle, outdated } => {
                self.set_handle(handle, handle.get("address").cloned(), meta);
                self.outdated = outdated.then_some(meta.seq).or(self.outdated);
            }
            E::Created { handle, address } => self.set_handle(handle, address.clone(), meta),
            E::Updated { as_of } => (self.outdated, self.trouble) = (self.outdated.filter(|seq| seq > as_of), None),
            E::Deleted {} | E::LetGo { .. } => {
                (self.gone, self.trouble, self.stamp) = (true, None, meta.stamp());
                self.listeners.clear();
            }
            E::Surveyed { findings } => self.apply_findings(findings, meta),
            E::Setback { op, running, message, attempts, .. } => {
                let since = self.trouble_of(op).map_or(meta.time, |trouble| trouble.since);
                self.set_trouble(
                    op,
                    Trouble { running: *running, message: message.clone(), attempts: *attempts, since },
                );
            }

            E::Assigned { request, ticket } => {
                let (request, standing) = (request.clone(), Standing::Undecided);
                let tenancy = Tenancy { request, ticket: *ticket, standing, decided: meta.seq };
                self.tenancies.insert(tenancy.request.owner.claim.clone(), Arc::new(tenancy));
            }
            E::Released { claim } => drop(self.tenancies.remove(claim)),
            E::ClaimGranted { claim } => self.set_standing(claim, Standing::Granted, meta),
            E::ClaimRefused { claim, reason } => self.set_standing(claim, Standing::Refused(reason.clone()), meta),
            E::ClaimDelayed { claim, reason, movable } => {
                self.set_standing(claim, Standing::Waiting { reason: reason.clone(), movable: *movable }, meta);
            }

            E::PortGranted { owner, listener, ask, .. } => {
                self.forget_legacy(listener);
                self.cooling.retain(|key, cooling| match cooling.claim == owner.claim {
                    true => key != listener,
                    // It was handed over.
                    false => !clash(key, listener),
                });
                let grant = Arc::new(Grant::new(owner.clone(), ask.clone(), meta));
                self.listeners.insert(listener.clone(), Arc::new(Listener::new(grant, meta.stamp())));
                self.stamp = meta.stamp();
            }
            E::LegaciesOffered { claim, legacies } => self.set_legacies(claim, legacies),
            E::ListenerAdopted { listener, legacy, .. } => self.inherit(listener, legacy, meta),
            E::PortFreed { claim, listener, cooling_until, .. } => {
                if let (Some(freed), Some(until)) = (self.listeners.remove(listener), *cooling_until) {
                    let cooling = Cooling { claim: claim.clone(), ask: freed.grant.ask.clone(), until };
                    self.cooling.insert(listener.clone(), Arc::new(cooling));
                }
                self.stamp = meta.stamp();
            }
            E::CooldownEnded { listener, .. } => {
                self.cooling.remove(listener);
                self.stamp = meta.stamp();
            }
            E::TenureEnded { .. } | E::TenureLost { .. } | E::ListenerDeleted { .. } => {}
            _ => self.apply_to_listener(event, meta),
        }
        self.seq = meta.seq;
    }

    fn apply_to_listener(&mut self, event: &E, meta: Meta) {
        let Some(listener) = event.listener().and_then(|key| self.listeners.get_mut(key)) else { return };
        let listener = Arc::make_mut(listener);
        if event.is_about_backends() {
            return listener.apply_to_backends(event, meta);
        }
        self.stamp = meta.stamp();
        let grant = Arc::make_mut(&mut listener.grant);
        match event {
            E::PortAmended { owner, ask, .. } => {
                if grant.owner.uid != owner.uid {
                    (grant.granted, grant.serving) = (meta.time, grant.serving.map(|_| meta.time));
                }
                if grant.ask.listener_settings() != ask.listener_settings() {
                    (grant.outdated, listener.revised, listener.trouble) = (true, meta.stamp(), None);
                }
                (grant.owner, grant.ask) = (owner.clone(), ask.clone());
            }
            E::PortReleasing { .. } => listener.release(meta),
            E::ListenerCreated { handle, unenforced, .. } => {
                (grant.handle, grant.unenforced) = (Some(Arc::new(handle.clone())), unenforced.clone());
                (grant.serving, listener.trouble) = (grant.serving.or(Some(meta.time)), None);
            }
            E::ListenerUpdated { unenforced, as_of, .. } => {
                grant.outdated &= listener.revised.seq > *as_of;
                (grant.unenforced, listener.trouble) = (unenforced.clone(), None);
            }
            _ => {}
        }
    }

    fn configure(&mut self, spec: &Arc<Spec>, meta: Meta) {
        let old = std::mem::replace(&mut self.spec, spec.clone());
        (self.stamp, self.revised) = (meta.stamp(), meta.stamp());
        if !self.exists() {
            self.surveyed = matches!(spec.origin, Origin::Created { .. });
            if spec.pool.is_none() {
                self.add_implicit_listener(meta);
            }
            if let Origin::Existing { handle } = &spec.origin {
                self.set_handle(handle, handle.get("address").cloned(), meta);
            }
        }
        let Some(implicit) = self.listeners.get_mut(&ListenerKey::IMPLICIT).map(Arc::make_mut) else { return };
        if spec.retire.is_some() && implicit.is_live() {
            implicit.release(meta);
        } else if self.seq != 0 && old.attributes != spec.attributes {
            // Drivers get the balancer's attributes with each backend, so those go again too.
            implicit.revise_holders(meta.seq);
            self.outdated = Some(meta.seq);
        }
    }

    fn add_implicit_listener(&mut self, meta: Meta) {
        let claim = ObjectRef::parse(&self.name).unwrap_or_else(|| ObjectRef::new("balancer", "", &self.name));
        let owner = Owner { claim, uid: self.record_id().unwrap_or_default().to_owned(), target: None };
        let grant = Arc::new(Grant::new(owner, PortAsk::new(0, Protocol::Tcp), meta));
        self.listeners.insert(ListenerKey::IMPLICIT, Arc::new(Listener::new(grant, meta.stamp())));
    }

    fn set_handle(&mut self, handle: &Attributes, address: Option<String>, meta: Meta) {
        (self.handle, self.address, self.trouble) = (Some(Arc::new(handle.clone())), address, None);
        (self.stamp, self.revised) = (meta.stamp(), meta.stamp());
        if let Some(implicit) = self.listeners.get_mut(&ListenerKey::IMPLICIT) {
            Arc::make_mut(&mut Arc::make_mut(implicit).grant).handle = self.handle.clone();
        }
    }

    fn set_standing(&mut self, claim: &ObjectRef, standing: Standing, meta: Meta) {
        if let Some(tenancy) = self.tenancies.get_mut(claim).map(Arc::make_mut) {
            (tenancy.standing, tenancy.decided) = (standing, meta.seq);
        }
    }

    pub fn trouble_of(&self, op: &Op) -> Option<&Trouble> {
        let Some(key) = op.listener() else { return self.trouble.as_ref() };
        let listener = self.listeners.get(key)?;
        op.holder().map_or(listener.trouble.as_ref(), |holder| listener.holder(holder)?.trouble.as_deref())
    }

    fn set_trouble(&mut self, op: &Op, trouble: Trouble) {
        let Some(key) = op.listener() else { return self.trouble = Some(trouble) };
        let Some(listener) = self.listeners.get_mut(key).map(Arc::make_mut) else { return };
        match op.holder().map(|holder| listener.holder_mut(holder)) {
            Some(Some(holder)) => holder.trouble = Some(Box::new(trouble)),
            Some(None) => {}
            None => listener.trouble = Some(trouble),
        }
    }
}

impl Listener {
    fn release(&mut self, meta: Meta) {
        Arc::make_mut(&mut self.grant).released = Some(meta.time);
        (self.revised, self.trouble, self.sweep) = (meta.stamp(), None, Sweep::NotNeeded);
        for key in self.holders.keys().cloned().collect::<Vec<_>>() {
            self.leave(&key, meta.seq);
        }
    }

    fn apply_to_backends(&mut self, event: &E, meta: Meta) {
        match event {
            E::MembersChanged { claim, joined, left, .. } => {
                let key = |target: &Arc<_>| HolderKey { claim: claim.clone(), target: Arc::clone(target) };
                left.iter().for_each(|target| self.leave(&key(target), meta.seq));
                for (index, (target, member)) in joined.iter().enumerate() {
                    self.join(key(target), member, meta.id(index), meta.seq);
                }
                if self.sweep == Sweep::AwaitingMembers {
                    self.sweep = Sweep::Due;
                }
            }
            E::BackendsAdopted { adoptees, .. } => self.adopt(adoptees, meta.seq),
            E::BackendResolved { holder, address, .. } => {
                if let Some(holder) = self.holder_mut(holder) {
                    (holder.address, holder.trouble) = (Some(address.clone()), None);
                }
            }
            E::BackendRegistered { holder: key, injected, as_of, .. } => {
                let is_wanted = self.holders.contains_key(key);
                let Some(holder) = self.holder_mut(key) else { return };
                (holder.registered, holder.trouble) = (is_wanted && holder.revised <= *as_of, None);
                holder.confirmed = meta.seq;
                if !injected.is_empty() {
                    holder.injected = injected.clone();
                }
            }
            E::BackendDeregistered { holder, .. } | E::HolderDropped { holder, .. } => {
                drop(self.leaving.remove(holder))
            }
            E::BackendAbandoned { holder, .. } => drop(self.leaving.remove(holder).or(self.holders.remove(holder))),
            _ => {}
        }
    }
}
