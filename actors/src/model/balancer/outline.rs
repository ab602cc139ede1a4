//! The part of a balancer that its object in the cluster keeps, as the log's backup.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Balancer, Cooling, Grant, Listener, Orders, Spec, Standing, Sweep, Tenancy};
use crate::model::{Attributes, ListenerKey, Meta, Request, Stamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    pub stamp: Stamp,
    pub spec: Arc<Spec>,
    pub handle: Option<Arc<Attributes>>,
    pub address: Option<String>,
    pub gone: bool,
    pub grants: BTreeMap<ListenerKey, Arc<Grant>>,
    pub cooling: BTreeMap<ListenerKey, Arc<Cooling>>,
}

impl Balancer {
    pub fn outline(&self) -> Outline {
        Outline {
            stamp: self.stamp,
            spec: self.spec.clone(),
            handle: self.handle.clone(),
            address: self.address.clone(),
            gone: self.gone,
            grants: self.listeners.iter().map(|(key, listener)| (key.clone(), listener.grant.clone())).collect(),
            cooling: self.cooling.clone(),
        }
    }

    pub(super) fn recover(&mut self, outline: Option<&Outline>, meta: Meta) {
        if let Some(outline) = outline {
            self.take_over(outline, meta);
        }
        (self.stamp, self.revised, self.trouble) = (meta.stamp(), meta.stamp(), None);
        // Its object has the real orders. A drain that was called off must not move ports meanwhile.
        self.orders = Orders::default();
        // Without a copy, the driver may have attributes that the log has forgotten.
        if self.spec.pool.is_none() {
            self.outdated = Some(meta.seq);
        }
        // Backends are in the log alone, so whatever it says of them may be out of date.
        for (key, listener) in &mut self.listeners {
            let listener = Arc::make_mut(listener);
            listener.revised = meta.stamp();
            listener.revise_holders(meta.seq);
            if listener.is_live() && !key.is_implicit() {
                listener.sweep = Sweep::AwaitingMembers;
            }
        }
    }

    fn take_over(&mut self, outline: &Outline, meta: Meta) {
        let Outline { spec, handle, address, gone, grants, cooling, .. } = outline.clone();
        // Someone may have added listeners meanwhile, but only new grants have to wait for the list.
        self.surveyed = handle.is_none();
        (self.spec, self.handle, self.address, self.gone, self.cooling) = (spec, handle, address, gone, cooling);
        self.tenancies.clear();
        let mut known = std::mem::take(&mut self.listeners);
        for (key, grant) in grants {
            let mut listener = Listener::new(grant.clone(), meta.stamp());
            if let Some(old) = known.remove(&key).filter(|old| old.grant.id == grant.id) {
                (listener.holders, listener.leaving) = (old.holders.clone(), old.leaving.clone());
            }
            if listener.is_live() {
                self.restore_tenancy(&key, &grant, meta);
            } else {
                listener.holders.clone().keys().for_each(|holder| listener.leave(holder, meta.seq));
            }
            self.listeners.insert(key, Arc::new(listener));
        }
    }

    fn restore_tenancy(&mut self, key: &ListenerKey, grant: &Grant, meta: Meta) {
        let tenancy = self.tenancies.entry(grant.owner.claim.clone()).or_insert_with(|| {
            let request = Arc::new(Request { owner: grant.owner.clone(), created: grant.granted, ports: Vec::new() });
            Arc::new(Tenancy { request, ticket: meta.seq, standing: Standing::Granted, decided: meta.seq })
        });
        let tenancy = Arc::make_mut(tenancy);
        Arc::make_mut(&mut tenancy.request).ports.push(grant.ask.clone());
        // It was waiting for another number.
        if grant.ask.required().is_some_and(|number| number != key.port) {
            tenancy.standing = Standing::Undecided;
        }
    }
}
