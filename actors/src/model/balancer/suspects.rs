//! The search for backends that a lost leader registered in records which never reached this log.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Balancer, Findings, Inventory, Listener, Sweep};
use crate::model::{BalancerEvent, ListenerKey};

/// The listeners that have yet to be compared with their driver's list.
#[derive(Default)]
pub(crate) struct Suspects {
    listeners: BTreeSet<ListenerKey>,
    is_list_awaited: bool,
}

impl Suspects {
    pub(crate) fn all_of(balancer: &Balancer) -> Self {
        let listeners = balancer.listeners.keys().filter(|key| !key.is_implicit()).cloned().collect();
        Self { listeners, is_list_awaited: false }
    }

    /// Whether to ask the driver for a list now. It says so once for each list.
    pub(crate) fn wants_list(&mut self, balancer: &Balancer) -> bool {
        self.listeners.retain(|key| balancer.listeners.get(key).is_some_and(|held| is_open_to_doubt(held)));
        let is_due = !self.is_list_awaited && self.listeners.iter().any(|key| is_resolved(&balancer.listeners[key]));
        self.is_list_awaited |= is_due;
        is_due
    }

    /// What a list shows that the log knew neither `before` it was asked for, nor `now`.
    pub(crate) fn check(
        &mut self,
        list: Option<&Inventory>,
        before: &Balancer,
        now: &Balancer,
    ) -> Option<BalancerEvent> {
        let mut swept = Vec::new();
        self.is_list_awaited = false;
        self.listeners.retain(|key| {
            let (Some(old), Some(held)) = (before.listeners.get(key), now.listeners.get(key)) else { return false };
            // An unknown address may be that of a backend which has none yet.
            if !is_resolved(old) || !is_resolved(held) {
                return true;
            }
            let is_same = old.grant.id == held.grant.id && is_open_to_doubt(held);
            let listed = list.and_then(|list| list.listeners.get(key));
            let listed = listed.filter(|listed| is_same && listed.id.as_ref().is_none_or(|id| *id == held.grant.id));
            let known: BTreeSet<_> = every_address(old).chain(every_address(held)).collect();
            let backends = listed.iter().flat_map(|listed| listed.backends.iter().flatten());
            let strays: Vec<_> = backends.filter(|found| !known.contains(found.as_str())).cloned().collect();
            swept.extend((!strays.is_empty()).then(|| (key.clone(), strays)));
            false
        });
        if swept.is_empty() {
            return None;
        }
        let findings =
            Findings { address: now.address.clone(), foreign: now.foreign.clone(), swept, ..Findings::default() };
        Some(BalancerEvent::Surveyed { findings: Arc::new(findings) })
    }
}

/// An adopted listener may have another tool's backends, and a recovery has a sweep of its own.
fn is_open_to_doubt(held: &Listener) -> bool {
    held.is_live() && held.grant.handle.is_some() && !held.grant.adopted && held.sweep == Sweep::NotNeeded
}

fn is_resolved(held: &Listener) -> bool {
    held.holders.values().all(|holder| holder.address.is_some())
}

fn every_address(held: &Listener) -> impl Iterator<Item = &str> {
    held.holders.values().chain(held.leaving.values()).filter_map(|holder| holder.address.as_deref())
}
