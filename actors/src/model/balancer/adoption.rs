//! Adopting listeners that another tool made.
//!
//! An offer changes nothing by itself. It only lets one claim be granted a port that is foreign,
//! and that grant then keeps the listener instead of creating one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{AdoptedListener, AdoptedListeners, Balancer, BalancerEvent as E};
use crate::model::{ListenerKey, Meta, ObjectRef, Safeguards};

impl Balancer {
    /// Only what is foreign can be adopted, so an offer never displaces a grant.
    pub(super) fn observe_offer(&self, claim: ObjectRef, mut listeners: AdoptedListeners) -> Option<E> {
        let may_be_foreign = |key: &ListenerKey| !self.has_inventory || self.foreign.contains_key(key);
        listeners.retain(|key, _| !self.listeners.contains_key(key) && may_be_foreign(key));
        let is_known = self.offers.get(&claim).map_or(listeners.is_empty(), |known| *known == listeners);
        (!is_known).then_some(E::ListenersOffered { claim, listeners })
    }

    /// The listener that `claim` would adopt with this port.
    pub(super) fn offered(&self, claim: &ObjectRef, key: &ListenerKey) -> Option<&Arc<AdoptedListener>> {
        if self.foreign.contains_key(key) { self.offers.get(claim)?.get(key) } else { None }
    }

    /// Whether `claim` may have `key` although its port is foreign: by adopting that listener,
    /// or as a new route beside adopted ones.
    pub(super) fn may_adopt(&self, claim: &ObjectRef, key: &ListenerKey) -> bool {
        if key.route.is_none() || self.foreign.contains_key(key) {
            return self.offered(claim, key).is_some();
        }
        let is_beside = |other: &ListenerKey| other.port == key.port && other.protocol == key.protocol;
        let mut offered = self.offers.get(claim).into_iter().flat_map(BTreeMap::keys);
        offered.any(|other| is_beside(other) && self.foreign.contains_key(other))
            || self.listeners.iter().any(|(other, listener)| is_beside(other) && listener.grant.adopted)
    }

    pub(super) fn set_offer(&mut self, claim: &ObjectRef, listeners: &AdoptedListeners) {
        if listeners.is_empty() {
            self.offers.remove(claim);
        } else {
            self.offers.insert(claim.clone(), listeners.clone());
        }
    }

    /// Once a port is granted, every offer of it is spent.
    pub(super) fn withdraw_offers_of(&mut self, key: &ListenerKey) {
        self.offers.retain(|_, listeners| {
            listeners.remove(key);
            !listeners.is_empty()
        });
    }

    pub(super) fn adopt_listener(&mut self, key: &ListenerKey, adopted: &AdoptedListener, meta: Meta) {
        if !self.listeners.contains_key(key) {
            return;
        }
        self.change_listener(key, |listener| {
            let grant = Arc::make_mut(&mut listener.grant);
            grant.handle = Some(Arc::new(adopted.handle.clone()));
            grant.serving = Some(meta.time);
            grant.adopted = true;
            // The other tool's record need not be what the driver has.
            grant.outdated = true;
            listener.assured = Some(Safeguards::inherent_in(&grant.desired.settings));
            listener.backends.adopt(&adopted.backends, grant.released.is_none(), meta.seq);
            listener.revised = meta.stamp();
        });
        self.stamp = meta.stamp();
        // A port with routes is listed as a whole too.
        self.foreign.remove(&ListenerKey::new(key.port, key.protocol));
        self.foreign.remove(key);
    }
}
