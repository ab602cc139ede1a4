//! The part of a balancer that its object in the cluster keeps, as the log's backup.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Balancer, Controls, Cooling, Decision, Grant, Listener, Reservation, Spec, StrayCheck};
use crate::model::{Attributes, ListenerKey, Meta, Numbers, ObjectRef, Request, SourceRanges, Stamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BalancerCopy {
    pub stamp: Stamp,
    pub spec: Arc<Spec>,
    pub handle: Option<Arc<Attributes>>,
    pub address: Option<String>,
    pub list: SourceRanges,
    pub gone: bool,
    pub grants: BTreeMap<ListenerKey, Arc<Grant>>,
    pub cooling: BTreeMap<ListenerKey, Arc<Cooling>>,
}

impl Balancer {
    pub fn copy(&self) -> BalancerCopy {
        BalancerCopy {
            stamp: self.stamp,
            spec: self.spec.clone(),
            handle: self.handle.clone(),
            address: self.address.clone(),
            list: self.list.clone(),
            gone: self.gone,
            grants: self.listeners.iter().map(|(key, listener)| (key.clone(), listener.copy())).collect(),
            cooling: self.cooling.clone(),
        }
    }

    pub(super) fn recover(&mut self, copy: Option<&BalancerCopy>, meta: Meta) {
        if let Some(copy) = copy {
            self.restore(copy, meta);
        }
        self.stamp = meta.stamp();
        self.revised = meta.stamp();
        self.failure = None;
        // Its object has the real controls. A drain that was called off must not move ports meanwhile.
        self.controls = Controls::default();
        self.drain_order = None;

        // Backends are in the log alone, so whatever it says of them may be out of date.
        for key in self.listeners.clone().keys() {
            self.change_listener(key, |listener| {
                listener.revised = meta.stamp();
                listener.backends.revise_all(meta.seq);
                // One that is emptied is known to want none.
                let check = if listener.is_emptied { StrayCheck::Due } else { StrayCheck::AwaitingBackends };
                if listener.is_live() {
                    listener.suspect_strays(check);
                }
            });
        }
        if let Some(standalone) = &mut self.standalone {
            standalone.backends.revise_all(meta.seq);
        }
        // Without a copy, the driver may have attributes that the log has forgotten.
        if !self.spec.is_pooled() {
            self.outdated = Some(meta.seq);
        }
        self.rebuild_indexes();
    }

    fn restore(&mut self, copy: &BalancerCopy, meta: Meta) {
        self.spec = copy.spec.clone();
        self.handle = copy.handle.clone();
        self.address = copy.address.clone();
        self.list = copy.list.clone();
        self.gone = copy.gone;
        self.cooling = copy.cooling.clone();
        // Someone may have added listeners meanwhile, but only new grants have to wait for the inventory.
        self.has_inventory = copy.handle.is_none();

        let known = std::mem::take(&mut self.listeners);
        let mut by_claim = BTreeMap::<&ObjectRef, Vec<_>>::new();
        for (key, grant) in &copy.grants {
            let mut listener = Listener::new(grant.clone(), meta.stamp());
            if let Some(old) = known.get(key).filter(|old| old.grant.id == grant.id) {
                listener.backends = old.backends.clone();
                listener.foreign_backends = old.foreign_backends.clone();
                if listener.may_have_widened_since(old) {
                    listener.backends.forget_confirmations();
                }
            }
            if listener.is_live() {
                by_claim.entry(&grant.owner.claim).or_default().push((key, &**grant));
            } else {
                listener.backends.leave_all(meta.seq);
            }
            self.listeners.insert(key.clone(), Arc::new(listener));
        }
        let restored = |(claim, grants): (&ObjectRef, Vec<_>)| Some((claim.clone(), reservation_for(&grants, meta)?));
        self.reservations = by_claim.into_iter().filter_map(restored).collect();
    }
}

/// The reservation that one claim's live grants amount to.
fn reservation_for(grants: &[(&ListenerKey, &Grant)], meta: Meta) -> Option<Arc<Reservation>> {
    let (_, first) = grants.first()?;
    let ports = grants.iter().map(|(_, grant)| grant.desired.clone()).collect();
    let request =
        Request { placement: first.placement.clone(), ..Request::new(first.owner.clone(), first.granted, ports) };
    let chosen = grants.iter().filter_map(|(_, grant)| Some((grant.desired.wanted.clone(), grant.chosen?)));
    let numbers = Numbers::new(&request.placement, chosen.collect());
    let awaits_other_numbers = grants.iter().any(|(key, grant)| !numbers.allow(&grant.desired, key.port));
    let decision = if awaits_other_numbers { Decision::Undecided } else { Decision::Granted };
    let request = Arc::new(request);
    Some(Arc::new(Reservation {
        id: meta.seq,
        request,
        numbers,
        ranges: None,
        target: None,
        decision,
        decided: meta.seq,
    }))
}
