//! Comparing what a driver lists with what the log says.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BackendKey, Balancer, BalancerEvent as E, Listener, StrayCheck};
use crate::model::{ListenerKey, Meta, Seq, is_same_address};

/// For one listener, so that its record stays small.
const MAX_FOREIGN_BACKENDS: usize = 1000;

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

/// What an inventory showed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InventoryReport {
    pub address: Option<String>,
    /// All listeners that Berth does not manage; true for an orphan.
    pub foreign: BTreeMap<ListenerKey, bool>,
    /// They are missing, so they are made again.
    pub lost_listeners: Vec<ListenerKey>,
    pub lost_backends: Vec<(ListenerKey, BackendKey)>,
    /// Listeners that were searched for backends which the log has forgotten, with those to remove from each.
    pub strays: Vec<(ListenerKey, Vec<String>)>,
    /// Listeners that may have forgotten backends, which a person has to check.
    pub unchecked: Vec<ListenerKey>,
}

impl Balancer {
    /// Whether a listener has been made or deleted since `before`. An inventory from then would show
    /// it as lost or foreign.
    pub(crate) fn has_changed_since(&self, before: &Self) -> bool {
        self.stamp.seq > before.seq
    }

    /// What an inventory shows that was asked for in the state `before`, as far as that is new.
    pub(super) fn compare(&self, inventory: Option<&Inventory>, before: &Self) -> Vec<E> {
        let is_stale = self.has_changed_since(before);
        if is_stale && !self.has_inventory {
            return Vec::new();
        }
        let mut unchanged =
            InventoryReport { address: self.address.clone(), foreign: self.foreign.clone(), ..Default::default() };
        let mut report = if is_stale { unchanged.clone() } else { self.drift(inventory, before.seq) };
        self.find_strays(&mut report, inventory, before);

        let mut inputs = Vec::new();
        if let Some(inventory) = inventory {
            inputs.extend(self.foreign_backends(inventory, before));
            inputs.extend(self.found_listeners(inventory, before));
        }
        if let Some((from, to)) = self.address.clone().zip(report.address.clone())
            && !is_same_address(&from, &to)
        {
            unchanged.address = report.address.clone();
            inputs.push(E::AddressChanged { from, to });
        }
        let was_awaited = !is_stale && (!self.has_inventory || self.failure.is_some());
        if report != unchanged || was_awaited {
            inputs.push(E::InventoryTaken { report: Arc::new(report) });
        }
        inputs
    }

    /// What the driver lists under `key`, if that is the listener that Berth has there.
    fn own_in<'a>(&self, inventory: &'a Inventory, key: &ListenerKey) -> Option<&'a Listed> {
        let grant = &self.listeners.get(key)?.grant;
        let listed = inventory.listeners.get(key)?;
        (grant.adopted || listed.id.as_ref().is_none_or(|id| *id == grant.id)).then_some(listed)
    }

    /// What others have added or removed.
    fn drift(&self, inventory: Option<&Inventory>, as_of: Seq) -> InventoryReport {
        let mut report = InventoryReport { address: self.address.clone(), ..InventoryReport::default() };
        let Some(inventory) = inventory else { return report };
        if inventory.address.is_some() {
            report.address = inventory.address.clone();
        }
        for (key, listed) in &inventory.listeners {
            if self.own_in(inventory, key).is_none() {
                report.foreign.insert(key.clone(), listed.marked);
            }
        }
        for (key, listener) in self.listeners.iter().filter(|(_, listener)| listener.is_open()) {
            match self.own_in(inventory, key) {
                None => report.lost_listeners.push(key.clone()),
                Some(Listed { backends: Some(listed), .. }) => {
                    let lost = lost_backends(listener, listed, as_of);
                    report.lost_backends.extend(lost.map(|backend| (key.clone(), backend.clone())));
                }
                Some(Listed { backends: None, .. }) => {}
            }
        }
        report
    }

    /// Searches the listeners that have been through a recovery or a failover.
    fn find_strays(&self, report: &mut InventoryReport, inventory: Option<&Inventory>, before: &Self) {
        for (key, listener) in self.listeners.iter().filter(|(_, listener)| listener.is_to_be_swept()) {
            let Some(earlier) = self.comparable(before, key) else { continue };
            let listed = match inventory.map(|inventory| self.own_in(inventory, key)) {
                Some(None) => continue,
                Some(Some(listed)) => listed.backends.as_ref(),
                None => None,
            };
            match listed {
                // An adopted listener may have another tool's backends.
                Some(listed) if !listener.grant.adopted => {
                    let unknown = unknown_backends(listener, earlier, listed);
                    report
                        .strays
                        .push((key.clone(), unknown.difference(&listener.foreign_backends).cloned().collect()));
                }
                _ if listener.is_being_recovered() => report.unchecked.push(key.clone()),
                _ => report.strays.push((key.clone(), Vec::new())),
            }
        }
    }

    /// While the log is whole, a backend that it does not know is someone else's.
    fn foreign_backends(&self, inventory: &Inventory, before: &Self) -> Vec<E> {
        let news = |(key, listener): (&ListenerKey, &Arc<Listener>)| {
            let earlier = self.comparable(before, key)?;
            let is_whole = [&**listener, earlier].iter().all(|it| it.stray_check == StrayCheck::NotNeeded);
            let listed =
                self.own_in(inventory, key)?.backends.as_ref().filter(|_| is_whole && !listener.grant.adopted)?;
            let unknown = unknown_backends(listener, earlier, listed).into_iter();
            let addresses: BTreeSet<_> = unknown.take(MAX_FOREIGN_BACKENDS).collect();
            (addresses != listener.foreign_backends)
                .then(|| E::ForeignBackendsSeen { listener: key.clone(), addresses })
        };
        self.listeners.iter().filter_map(news).collect()
    }

    /// Those that are held back, and yet are open. Only repeating their creation brings their ranges and backends
    /// into reach.
    fn found_listeners(&self, inventory: &Inventory, before: &Self) -> Vec<E> {
        let found = |(key, listener): (&ListenerKey, &Arc<Listener>)| {
            before.listeners.get(key).filter(|earlier| earlier.grant.id == listener.grant.id)?;
            let listed = self.own_in(inventory, key)?;
            // Without an id, a driver may list a port that it has only set aside.
            let has_backends = listed.backends.as_ref().is_some_and(|backends| !backends.is_empty());
            (listed.id.is_some() || listed.marked && has_backends)
                .then(|| E::ListenerFound { claim: listener.grant.owner.claim.clone(), listener: key.clone() })
        };
        self.listeners.iter().filter(|(_, listener)| listener.may_be_held_back_in_vain()).filter_map(found).collect()
    }

    /// Also the listeners that this log has yet to see created, since the lost leader may have made and filled them.
    pub(super) fn doubt_backends(&mut self, meta: Meta) {
        for (key, listener) in self.listeners.clone() {
            if listener.is_live() && listener.stray_check == StrayCheck::NotNeeded {
                self.change_listener(&key, |listener| listener.suspect_strays(StrayCheck::Doubted));
            }
        }
        // No inventory shows which of these the lost leader removed.
        if let Some(standalone) = &mut self.standalone {
            standalone.backends.revise_all(meta.seq);
        }
    }

    /// The listener as it was `before`, if an inventory from then can show its stray backends.
    fn comparable<'a>(&self, before: &'a Self, key: &ListenerKey) -> Option<&'a Listener> {
        let listener = self.listeners.get(key)?;
        let earlier = before.listeners.get(key)?;
        (listener.can_be_checked() && earlier.is_open() && earlier.grant.id == listener.grant.id).then_some(earlier)
    }

    pub(super) fn apply_inventory(&mut self, report: &InventoryReport, meta: Meta) {
        self.has_inventory = true;
        self.failure = None;
        self.stamp = meta.stamp();
        self.address = report.address.clone();
        self.foreign = report.foreign.clone();
        for (index, key) in report.lost_listeners.iter().enumerate() {
            self.change_listener(key, |listener| {
                let grant = Arc::make_mut(&mut listener.grant);
                // A new id, since a driver may answer the old one from memory.
                grant.id = meta.id(index);
                grant.handle = None;
                grant.adopted = false;
                listener.revised = meta.stamp();
                listener.stray_check = StrayCheck::NotNeeded;
                listener.backends.leaving.clear();
                listener.backends.revise_all(meta.seq);
            });
        }
        for (key, backend) in &report.lost_backends {
            self.change_listener(key, |listener| listener.backends.change(backend, |lost| lost.revise(meta.seq)));
        }
        for key in &report.unchecked {
            self.change_listener(key, |listener| listener.stray_check = StrayCheck::NotNeeded);
        }
        let mut indexes = report.lost_listeners.len()..;
        for (key, strays) in &report.strays {
            self.change_listener(key, |listener| {
                listener.stray_check = StrayCheck::NotNeeded;
                for (address, index) in strays.iter().zip(&mut indexes) {
                    listener.backends.add_stray(listener.grant.owner.claim.clone(), address, meta.id(index), meta.seq);
                }
            });
        }
    }
}

/// Those that the listener neither has now, nor had when the inventory was asked for.
fn unknown_backends(listener: &Listener, earlier: &Listener, listed: &BTreeSet<String>) -> BTreeSet<String> {
    let known = listener.backends.all().chain(earlier.backends.all());
    let known: BTreeSet<_> = known.filter_map(|(_, backend)| backend.address.as_deref()).collect();
    listed.iter().filter(|address| !known.contains(address.as_str())).cloned().collect()
}

/// Those that the driver had confirmed by `as_of`, and does not list.
fn lost_backends<'a>(
    listener: &'a Listener,
    listed: &'a BTreeSet<String>,
    as_of: Seq,
) -> impl Iterator<Item = &'a BackendKey> {
    let lost = listener.backends.wanted.iter().filter(move |(_, backend)| {
        let was_there = backend.registered && backend.confirmed <= Some(as_of);
        was_there && backend.address.as_deref().is_some_and(|address| !listed.contains(address))
    });
    lost.map(|(key, _)| key)
}
