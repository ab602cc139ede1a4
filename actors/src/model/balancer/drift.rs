//! Comparing what a driver lists with what the log says.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Balancer, Holder, HolderKey, Listener, Sweep};
use crate::model::{ListenerKey, Meta, Seq, Target};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub address: Option<String>,
    pub listeners: BTreeMap<ListenerKey, Listed>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listed {
    /// The id that it was created with, if the driver knows.
    pub id: Option<String>,
    /// Whether it carries this cluster's mark.
    pub marked: bool,
    /// `None` if the driver does not list backends.
    pub backends: Option<BTreeSet<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    pub address: Option<String>,
    /// All listeners that Berth does not manage; true for an orphan.
    pub foreign: BTreeMap<ListenerKey, bool>,
    /// Removed by someone else, so they are made again.
    pub lost_listeners: Vec<ListenerKey>,
    pub lost_backends: Vec<(ListenerKey, HolderKey)>,
    /// Listeners checked after a recovery, with the forgotten backends to remove from each.
    pub swept: Vec<(ListenerKey, Vec<String>)>,
    /// Listeners that may have forgotten backends, which a person has to check.
    pub unchecked: Vec<ListenerKey>,
}

impl Listener {
    pub(super) fn is_ready_for_sweep(&self) -> bool {
        self.sweep == Sweep::Due
            && self.grant.handle.is_some()
            && self.holders.values().all(|holder| holder.address.is_some())
    }
}

impl Balancer {
    /// What a listing made at `as_of` shows, or `None` if that is nothing new.
    pub(super) fn compare(&self, inventory: Option<&Inventory>, as_of: Seq) -> Option<Findings> {
        // A listener made or deleted since would look lost or foreign.
        if self.stamp.seq > as_of {
            return None;
        }
        let address = inventory.and_then(|found| found.address.clone()).or(self.address.clone());
        let unchanged =
            Findings { address: self.address.clone(), foreign: self.foreign.clone(), ..Findings::default() };
        let mut findings = Findings { address, ..Findings::default() };
        let is_ours = |key: &ListenerKey, listed: &Listed| {
            let grant = self.listeners.get(key).map(|held| &held.grant);
            grant.is_some_and(|grant| grant.adopted || listed.id.as_ref().is_none_or(|id| *id == grant.id))
        };
        for (key, listed) in inventory.iter().flat_map(|found| &found.listeners) {
            if !is_ours(key, listed) {
                findings.foreign.insert(key.clone(), listed.marked);
            }
        }
        for (key, held) in self.listeners.iter().filter(|(_, held)| held.is_live() && held.grant.handle.is_some()) {
            let listed = inventory.map(|found| found.listeners.get(key).filter(|listed| is_ours(key, listed)));
            match listed.map(|listed| listed.map(|listed| &listed.backends)) {
                Some(None) => findings.lost_listeners.push(key.clone()),
                Some(Some(Some(backends))) => findings.compare_backends(key, held, backends, as_of),
                _ if held.is_ready_for_sweep() => findings.unchecked.push(key.clone()),
                _ => {}
            }
        }
        (findings != unchanged || !self.surveyed || self.trouble.is_some()).then_some(findings)
    }

    pub(super) fn apply_findings(&mut self, findings: &Findings, meta: Meta) {
        (self.surveyed, self.trouble, self.stamp) = (true, None, meta.stamp());
        (self.address, self.foreign) = (findings.address.clone(), findings.foreign.clone());
        let mut change = |key: &ListenerKey, change: &mut dyn FnMut(&mut Listener)| {
            self.listeners.get_mut(key).map(Arc::make_mut).map(change);
        };
        for (index, key) in findings.lost_listeners.iter().enumerate() {
            change(key, &mut |listener| {
                // A new id, since a driver may answer the old one from memory.
                let grant = Arc::make_mut(&mut listener.grant);
                (grant.id, grant.handle, grant.adopted) = (meta.id(index), None, false);
                (listener.revised, listener.sweep) = (meta.stamp(), Sweep::NotNeeded);
                listener.leaving.clear();
                listener.revise_holders(meta.seq);
            });
        }
        for (key, holder) in &findings.lost_backends {
            change(key, &mut |listener| listener.holder_mut(holder).into_iter().for_each(|lost| lost.revise(meta.seq)));
        }
        for key in &findings.unchecked {
            change(key, &mut |listener| listener.sweep = Sweep::NotNeeded);
        }
        for (key, strays) in &findings.swept {
            change(key, &mut |listener| {
                listener.sweep = Sweep::NotNeeded;
                for (index, address) in strays.iter().enumerate() {
                    let target = Arc::new(Target::Address(address.as_str().into()));
                    let stray = Holder { revised: meta.seq, ..Holder::new(&target, meta.id(index)) };
                    let claim = listener.grant.owner.claim.clone();
                    listener.leaving.insert(HolderKey { claim, target }, Arc::new(stray));
                }
            });
        }
    }
}

impl Findings {
    fn compare_backends(&mut self, key: &ListenerKey, held: &Listener, listed: &BTreeSet<String>, as_of: Seq) {
        let is_lost = |holder: &Holder| {
            holder.registered
                && holder.confirmed <= as_of
                && holder.address.as_deref().is_some_and(|a| !listed.contains(a))
        };
        let lost = held.holders.iter().filter(|(_, holder)| is_lost(holder));
        self.lost_backends.extend(lost.map(|(holder, _)| (key.clone(), holder.clone())));
        if !held.is_ready_for_sweep() {
            return;
        } else if held.grant.adopted {
            return self.unchecked.push(key.clone());
        }
        let mut known = held.addresses();
        known.extend(held.leaving.values().filter_map(|holder| holder.address.as_deref()));
        self.swept
            .push((key.clone(), listed.iter().filter(|found| !known.contains(found.as_str())).cloned().collect()));
    }
}
