//! What the log says of one balancer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::index::Index;
use super::{
    AdoptedListeners, Backend, Backends, Controls, Cooling, Decision, Failure, FailureKind, Grant, Listener, Op,
    Origin, Released, Reservation, Spec, Tenure,
};
use crate::model::{
    Attributes, ListenerKey, Millis, Name, ObjectRef, Protocol, Seen, Seq, Socket, SourceRanges, Stamp, is_same_address,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Balancer {
    pub name: Name,
    /// The last record applied; 0 if it does not exist.
    pub seq: Seq,
    pub spec: Arc<Spec>,
    pub controls: Controls,
    /// The record that began its drain, and who asked.
    pub drain_order: Option<(Seq, Seen)>,
    /// Whether Berth has cordoned it, since it passes no traffic.
    pub is_out_of_service: bool,
    /// What the driver knows it by, once it exists.
    pub handle: Option<Arc<Attributes>>,
    pub address: Option<String>,
    /// If it has one list of source ranges: whom its claims admit, without the pool's part.
    pub list: SourceRanges,
    /// Whether the listeners that it came with are known.
    pub has_inventory: bool,
    /// Set when it has been deleted or let go. Only its object in the cluster remains.
    pub gone: bool,
    /// The record that changed its attributes, until the driver has them.
    pub outdated: Option<Seq>,
    pub failure: Option<Failure>,
    pub reservations: OrdMap<ObjectRef, Arc<Reservation>>,
    pub listeners: OrdMap<ListenerKey, Arc<Listener>>,
    /// What it has in place of listeners if it stands alone, until it is gone.
    pub standalone: Option<Standalone>,
    pub cooling: BTreeMap<ListenerKey, Arc<Cooling>>,
    pub released: Released,
    /// Listeners that Berth does not manage; true for an orphan, which carries Berth's mark.
    pub foreign: BTreeMap<ListenerKey, bool>,
    /// Foreign listeners that each claim may adopt.
    pub offers: BTreeMap<ObjectRef, AdoptedListeners>,
    /// The last change to its [copy](Self::copy).
    pub stamp: Stamp,
    /// The last change to its spec or handle.
    pub revised: Stamp,
    #[serde(skip)]
    pub(in crate::model) index: Index,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standalone {
    /// A snapshot has them apart.
    #[serde(skip)]
    pub backends: Backends,
    /// The balancer's first record.
    pub first_record: Seq,
    pub since: Millis,
    /// When it was told to go. From then on it takes no backends.
    pub released: Option<Millis>,
}

impl Balancer {
    /// One that is in no log, about which a driver or the rules can still be asked.
    pub fn unrecorded(spec: Arc<Spec>, handle: Option<Attributes>) -> Self {
        Self { spec, handle: handle.map(Arc::new), ..Self::default() }
    }

    /// Whether the pool may send new claims here.
    pub fn is_schedulable(&self) -> bool {
        let Controls { unschedulable, drain, remove, .. } = self.controls;
        let is_leaving = drain || remove || self.spec.delisted || self.spec.retire.is_some();
        !(unschedulable || self.is_out_of_service || is_leaving || self.cannot_be_taken_back())
    }

    /// Nothing holds it, and no owner can come back for a port.
    pub fn is_empty(&self) -> bool {
        self.reservations.is_empty() && self.listeners.is_empty() && self.cooling.is_empty()
    }

    /// The sockets that take a listener slot.
    pub fn sockets(&self) -> BTreeSet<Socket> {
        self.listeners.keys().chain(self.foreign.keys()).map(ListenerKey::socket).collect()
    }

    pub fn free_slots(&self) -> u32 {
        self.spec.rules.max_listeners.saturating_sub(self.sockets().len() as u32)
    }

    /// How many more listeners it could get, by its slots and by the numbers that are neither held nor cooling. TCP
    /// and UDP have their own numbers, and the one with fewer left counts.
    pub fn room(&self) -> u32 {
        let rules = &self.spec.rules;
        let mut taken = self.sockets();
        taken.extend(self.cooling.keys().map(ListenerKey::socket));
        taken.retain(|socket| rules.allows(socket.port));
        let taken_for = |transport| {
            let in_the_way = taken.iter().filter(|socket| rules.has_whole_numbers || socket.transport == transport);
            in_the_way.map(|socket| socket.port).collect::<BTreeSet<_>>().len() as u32
        };
        let free_numbers = rules.numbers().saturating_sub(taken_for(Protocol::Tcp).max(taken_for(Protocol::Udp)));
        self.free_slots().min(free_numbers)
    }

    /// The listeners of `claim`, with those that it has released.
    pub fn all_listeners_of<'a>(
        &'a self,
        claim: &ObjectRef,
    ) -> impl Iterator<Item = (&'a ListenerKey, &'a Arc<Listener>)> + use<'a> {
        self.index.listeners_of(claim).filter_map(|key| self.listeners.get_key_value(key))
    }

    /// The listeners that `claim` holds and still wants.
    pub fn listeners_of<'a>(
        &'a self,
        claim: &ObjectRef,
    ) -> impl Iterator<Item = (&'a ListenerKey, &'a Arc<Listener>)> + use<'a> {
        self.all_listeners_of(claim).filter(|(_, listener)| listener.is_live())
    }

    /// The listeners that the driver has work for.
    pub fn unfinished_listeners(&self) -> impl Iterator<Item = (&ListenerKey, &Arc<Listener>)> {
        self.index.unfinished.iter().filter_map(|key| self.listeners.get_key_value(key))
    }

    /// The listeners that the driver has work for, besides their backends.
    pub fn unsettled_listeners(&self) -> impl Iterator<Item = (&ListenerKey, &Arc<Listener>)> {
        self.index.unsettled.iter().filter_map(|key| self.listeners.get_key_value(key))
    }

    pub(in crate::model) fn ungranted_reservations(&self) -> impl Iterator<Item = &Arc<Reservation>> {
        self.index.ungranted.iter().filter_map(|claim| self.reservations.get(claim))
    }

    /// The reservations that name an address which it has turned out not to have.
    pub(in crate::model) fn misaddressed_reservations(&self) -> impl Iterator<Item = &Arc<Reservation>> {
        let addressed = self.index.addressed.iter().filter_map(|claim| self.reservations.get(claim));
        addressed.filter(|reservation| self.lacks_address(reservation.request.placement.address.as_deref()))
    }

    /// The backends of a listener, or with `None` those of a balancer that stands alone.
    pub fn backends(&self, listener: Option<&ListenerKey>) -> Option<&Backends> {
        match listener {
            Some(key) => Some(&self.listeners.get(key)?.backends),
            None => Some(&self.standalone.as_ref()?.backends),
        }
    }

    /// Every set of backends, with its listener.
    pub fn all_backends(&self) -> impl Iterator<Item = (Option<&ListenerKey>, &Backends)> {
        let own = self.standalone.iter().map(|standalone| (None, &standalone.backends));
        own.chain(self.listeners.iter().map(|(key, listener)| (Some(key), &listener.backends)))
    }

    /// The backend that `op` is about.
    pub fn backend(&self, op: &Op) -> Option<&Arc<Backend>> {
        self.backends(op.listener())?.get(op.backend()?)
    }

    /// Whether `claim` has every port that it asked for, each with a usable listener.
    pub fn is_serving(&self, claim: &ObjectRef) -> bool {
        self.reservations.get(claim).is_some_and(|reservation| reservation.decision == Decision::Granted)
            && self.listeners_of(claim).all(|(_, listener)| listener.is_usable())
    }

    /// Whether `claim` has all its ports here, and the driver fails on nothing that they need. It may be at work on
    /// an edit or a backend.
    pub fn works_for(&self, claim: &ObjectRef) -> bool {
        let is_sound = |failure: Option<&Failure>| failure.is_none_or(Failure::is_running);
        let works = |listener: &Listener| {
            let mut backends = listener.backends.unfinished();
            listener.is_open() && !listener.is_emptied && backends.all(|(_, it)| is_sound(it.failure.as_deref()))
        };
        self.reservations.get(claim).is_some_and(|reservation| reservation.decision == Decision::Granted)
            && is_sound(self.failure.as_ref())
            && self.listeners_of(claim).all(|(_, listener)| works(listener))
    }

    /// Whether `claim` lacks nothing but listeners that a cloud's own controller is to make.
    pub fn awaits_listeners_of(&self, claim: &ObjectRef) -> bool {
        self.reservations.get(claim).is_some_and(|reservation| reservation.decision == Decision::Granted)
            && self.listeners_of(claim).any(|(_, listener)| listener.grant.awaited)
            && self
                .listeners_of(claim)
                .all(|(_, listener)| listener.is_usable() || listener.grant.awaited && !listener.is_emptied)
    }

    /// Its address, or until it is created, the one that a claim on it asks for.
    pub fn expected_address(&self) -> Option<&str> {
        if self.handle.is_some() {
            return self.address.as_deref();
        }
        let mut live = self.listeners.values().filter(|listener| listener.is_live());
        live.find_map(|listener| listener.grant.placement.address.as_deref())
    }

    pub(in crate::model) fn has_address(&self, address: &str) -> bool {
        self.expected_address().is_some_and(|own| is_same_address(own, address))
    }

    /// Whether it exists at another address than the one that a claim names.
    pub(in crate::model) fn lacks_address(&self, named: Option<&str>) -> bool {
        named.is_some_and(|address| self.handle.is_some() && !self.has_address(address))
    }

    /// The claims that have a reservation or a listener here, or a cooling port that they released here.
    pub fn claims(&self) -> impl Iterator<Item = &ObjectRef> {
        let listeners = self.listeners.values().map(|listener| &listener.grant.owner.claim);
        let cooling = self.cooling.values().filter(|cooling| cooling.inherited_length.is_none());
        self.reservations.keys().chain(listeners).chain(cooling.map(|cooling| &cooling.claim))
    }

    /// The running tenure of a listener.
    pub fn tenure(&self, key: &ListenerKey, grant: &Grant) -> Tenure {
        Tenure {
            owner: grant.owner.clone(),
            listener: key.clone(),
            address: self.address.clone(),
            handle: self.handle.as_deref().cloned().unwrap_or_default(),
            granted: grant.granted,
            serving: grant.serving,
            released: grant.released,
            ended: None,
        }
    }

    pub fn record_id(&self) -> Option<&str> {
        self.spec.origin.record_id()
    }

    /// Whether it was retained, and the driver has yet to find it again.
    pub fn is_being_taken_back(&self) -> bool {
        self.handle.is_none() && matches!(self.spec.origin, Origin::Retained { .. })
    }

    /// Whether it was retained, and has turned out to be gone or no longer Berth's.
    pub fn cannot_be_taken_back(&self) -> bool {
        self.is_being_taken_back() && self.failure.as_ref().is_some_and(|it| it.kind == FailureKind::BalancerMissing)
    }

    pub fn failure_of(&self, op: &Op) -> Option<&Failure> {
        match (op.listener(), op.backend()) {
            (_, Some(_)) => self.backend(op)?.failure.as_deref(),
            (Some(key), None) => self.listeners.get(key)?.failure.as_ref(),
            (None, None) => self.failure.as_ref(),
        }
    }

    /// The record that made `op` necessary, or `None` if what it is about is gone.
    pub fn cause_of(&self, op: &Op) -> Option<Seq> {
        match (op.listener(), op.backend()) {
            (_, Some(_)) => Some(self.backend(op)?.revised),
            (Some(key), None) => Some(self.listeners.get(key)?.revised.seq),
            (None, None) => Some(self.revised.seq),
        }
    }

    /// For a state that was read from a snapshot, or that has changed all over.
    pub(in crate::model) fn rebuild_indexes(&mut self) {
        self.index = Index::default();
        for (key, listener) in &self.listeners {
            self.index.put_listener(key, listener);
        }
        for (claim, reservation) in &self.reservations {
            self.index.set_reservation(claim, Some(reservation));
        }
    }

    /// Every change to one listener goes through here, which keeps the index true.
    pub(super) fn change_listener(&mut self, key: &ListenerKey, change: impl FnOnce(&mut Listener)) {
        if let Some(listener) = self.listeners.get_mut(key).map(Arc::make_mut) {
            change(listener);
            self.index.put_listener(key, listener);
        }
    }

    /// Replaces the backends of a listener, or with `None` those of a balancer that stands alone.
    pub(in crate::model) fn set_backends(&mut self, listener: Option<&ListenerKey>, backends: Backends) {
        match (listener, &mut self.standalone) {
            (Some(key), _) => self.change_listener(key, |listener| listener.backends = backends),
            (None, Some(standalone)) => standalone.backends = backends,
            (None, None) => {}
        }
    }

    pub(super) fn set_reservation(&mut self, claim: &ObjectRef, reservation: Option<Reservation>) {
        self.index.set_reservation(claim, reservation.as_ref());
        match reservation {
            Some(reservation) => self.reservations.insert(claim.clone(), Arc::new(reservation)),
            None => self.reservations.remove(claim),
        };
    }

    /// This balancer, as if an inventory had shown no foreign listeners.
    pub(in crate::model) fn assume_inventory(&mut self) {
        self.has_inventory = true;
        for claim in &self.index.ungranted.clone() {
            self.set_reservation(claim, None);
        }
    }
}
