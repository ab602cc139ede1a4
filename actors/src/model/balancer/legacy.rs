//! Taking over listeners that another tool made.
//!
//! An offer changes nothing by itself. It only lets one claim be granted a port that is foreign,
//! and that grant then keeps the listener instead of creating one.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Adoptee, Balancer, BalancerEvent as E};
use crate::model::{Attributes, ListenerKey, Meta, ObjectRef};

/// A listener, as the tool that made it recorded it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Legacy {
    pub handle: Attributes,
    /// Those that the claim does not want are removed. Backends that are not named here stay.
    pub backends: Vec<Adoptee>,
}

pub type Legacies = BTreeMap<ListenerKey, Arc<Legacy>>;

impl Balancer {
    /// Only what is foreign can be adopted, so an offer never displaces a grant.
    pub(super) fn observe_offer(&self, claim: ObjectRef, mut legacies: Legacies) -> Option<E> {
        legacies
            .retain(|key, _| !self.listeners.contains_key(key) && (!self.surveyed || self.foreign.contains_key(key)));
        let is_news = self.legacies.get(&claim).map_or(!legacies.is_empty(), |known| *known != legacies);
        is_news.then_some(E::LegaciesOffered { claim, legacies })
    }

    /// The listener that `claim` would take over with this port.
    pub(super) fn legacy(&self, claim: &ObjectRef, key: &ListenerKey) -> Option<&Arc<Legacy>> {
        self.legacies.get(claim)?.get(key).filter(|_| self.foreign.contains_key(key))
    }

    /// Whether `claim` may have `key` although its port is foreign: as the heir of that listener,
    /// or as a new route beside adopted ones.
    pub(super) fn may_inherit(&self, claim: &ObjectRef, key: &ListenerKey) -> bool {
        if key.route.is_none() || self.foreign.contains_key(key) {
            return self.legacy(claim, key).is_some();
        }
        let is_beside = |other: &ListenerKey| (other.port, other.protocol) == (key.port, key.protocol);
        let mut offered = self.legacies.get(claim).into_iter().flat_map(BTreeMap::keys);
        offered.any(|other| is_beside(other) && self.foreign.contains_key(other))
            || self.listeners.iter().any(|(other, held)| is_beside(other) && held.grant.adopted)
    }

    pub(super) fn set_legacies(&mut self, claim: &ObjectRef, legacies: &Legacies) {
        match legacies.is_empty() {
            true => self.legacies.remove(claim),
            false => self.legacies.insert(claim.clone(), legacies.clone()),
        };
    }

    /// Once a port is granted, every offer of it is spent.
    pub(super) fn forget_legacy(&mut self, key: &ListenerKey) {
        self.legacies.retain(|_, legacies| legacies.remove(key).is_none() || !legacies.is_empty());
    }

    pub(super) fn inherit(&mut self, key: &ListenerKey, legacy: &Legacy, meta: Meta) {
        let Some(listener) = self.listeners.get_mut(key).map(Arc::make_mut) else { return };
        let grant = Arc::make_mut(&mut listener.grant);
        (grant.handle, grant.serving) = (Some(Arc::new(legacy.handle.clone())), Some(meta.time));
        // The other tool's record need not be what the driver has.
        (grant.adopted, grant.outdated) = (true, true);
        listener.adopt(&legacy.backends, meta.seq);
        (listener.revised, self.stamp) = (meta.stamp(), meta.stamp());
        // A port with routes is listed as a whole too.
        self.foreign.remove(&ListenerKey::new(key.port, key.protocol));
        self.foreign.remove(key);
    }
}
