//! One balancer: the only authority on its ports, listeners and backends.
//!
//! [`Balancer::observe`] turns a [`Command`] into an input, or drops it if it changes nothing.
//! The rules answer the input with decisions, and [`Balancer::pending`] says what a driver still
//! has to do.

mod apply;
mod command;
mod decide;
mod drift;
mod events;
mod legacy;
mod listener;
mod outline;
mod pending;
mod plan;
mod split;
mod suspects;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use command::{Answer, Command, Outcome};
pub use drift::{Findings, Inventory, Listed};
pub use events::BalancerEvent;
pub use legacy::{Legacies, Legacy};
pub use listener::{Adoptee, Grant, Holder, HolderKey, Listener, Sweep};
pub use outline::Outline;
pub use pending::{Op, Work};
use serde::{Deserialize, Serialize};
pub(crate) use suspects::Suspects;

use super::{Attributes, ListenerKey, Millis, Name, ObjectRef, Owner, PortAsk, PortRules, Reason, Request, Seq};
use super::{Event, Machine, Meta, Socket, Stamp, Step, tag, terms};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Balancer {
    pub name: Name,
    /// The last record applied; 0 if it does not exist.
    pub seq: Seq,
    pub spec: Arc<Spec>,
    pub orders: Orders,
    /// What the driver knows it by, once it exists.
    pub handle: Option<Arc<Attributes>>,
    pub address: Option<String>,
    /// Whether the listeners that it came with are known.
    pub surveyed: bool,
    /// Set when it has been deleted or let go. Only its object in the cluster remains.
    pub gone: bool,
    /// The record that changed its attributes, until the driver has them.
    pub outdated: Option<Seq>,
    pub trouble: Option<Trouble>,
    pub tenancies: BTreeMap<ObjectRef, Arc<Tenancy>>,
    pub listeners: BTreeMap<ListenerKey, Arc<Listener>>,
    pub cooling: BTreeMap<ListenerKey, Arc<Cooling>>,
    /// Listeners that Berth does not manage; true for an orphan, which carries Berth's mark.
    pub foreign: BTreeMap<ListenerKey, bool>,
    /// Foreign listeners that each claim may take over.
    pub legacies: BTreeMap<ObjectRef, Legacies>,
    /// The last change to its [`Outline`].
    pub stamp: Stamp,
    /// The last change to its spec or handle.
    pub revised: Stamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    /// `None` for a balancer that stands alone, with one implicit listener.
    pub pool: Option<Name>,
    /// Says which driver to call. It holds no secret.
    pub driver: String,
    pub origin: Origin,
    /// The driver's request to create it, as text.
    pub parameters: String,
    pub attributes: Attributes,
    /// Send the attributes again this often, even when nothing changed.
    pub resync: Option<Millis>,
    /// Hold back registrations for this long, so that they go out together.
    pub batch_window: Millis,
    pub rules: PortRules,
    /// Its pool no longer lists it, so it takes no new claims.
    pub delisted: bool,
    /// What to do with it once it is empty.
    pub retire: Option<Retire>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// Berth creates it, with the same id on every attempt.
    Created { id: String },
    /// It was there before, and is never deleted.
    Existing { handle: Attributes },
}

impl Default for Origin {
    fn default() -> Self {
        Self::Created { id: String::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retire {
    Delete,
    /// Stop managing it, and leave it running.
    Retain,
}

/// What an operator asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub unschedulable: bool,
    pub drain: bool,
    /// Take it out of its pool once it is empty.
    pub remove: bool,
    /// Record ids whose removal is to count as done without the driver.
    pub abandon: BTreeSet<String>,
}

/// A claim that the pool has sent here.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenancy {
    pub request: Arc<Request>,
    /// The pool's reservation.
    pub ticket: Seq,
    pub standing: Standing,
    /// The record that gave it this standing.
    pub decided: Seq,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Undecided,
    Granted,
    /// `movable`: it would keep none of its numbers anyway, so another balancer would do.
    Waiting {
        reason: Reason,
        movable: bool,
    },
    /// Final for this ticket, so the pool can safely try elsewhere.
    Refused(Reason),
}

/// A released port that only its last owner may have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cooling {
    pub claim: ObjectRef,
    pub ask: PortAsk,
    pub until: Millis,
}

/// The last recorded answer to an operation that is not done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    /// The driver is still at it, rather than failing.
    pub running: bool,
    pub message: String,
    pub attempts: u32,
    pub since: Millis,
}

/// Who held a port, and when. It is complete in itself, since it outlives the records around it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenure {
    pub owner: Owner,
    pub listener: ListenerKey,
    pub address: Option<String>,
    pub handle: Attributes,
    pub granted: Millis,
    pub serving: Option<Millis>,
    /// When the owner gave it up.
    pub released: Option<Millis>,
    /// When the listener was confirmed gone.
    pub ended: Option<Millis>,
}

impl Balancer {
    /// Whether the pool may send new claims here.
    pub fn is_schedulable(&self) -> bool {
        let Orders { unschedulable, drain, remove, .. } = self.orders;
        !(unschedulable || drain || remove || self.spec.delisted || self.spec.retire.is_some())
    }

    /// Nothing holds it, and no owner can come back for a port.
    pub fn is_empty(&self) -> bool {
        self.tenancies.is_empty() && self.listeners.is_empty() && self.cooling.is_empty()
    }

    /// The sockets that take a listener slot.
    pub fn sockets(&self) -> BTreeSet<Socket> {
        self.listeners.keys().chain(self.foreign.keys()).map(ListenerKey::socket).collect()
    }

    pub fn free_slots(&self) -> u32 {
        self.spec.rules.max_listeners.saturating_sub(self.sockets().len() as u32)
    }

    /// The listeners that `claim` holds and still wants.
    pub fn listeners_of<'a>(&'a self, claim: &ObjectRef) -> impl Iterator<Item = (&'a ListenerKey, &'a Arc<Listener>)> {
        self.listeners.iter().filter(move |(_, listener)| listener.is_live() && listener.grant.owner.claim == *claim)
    }

    /// Whether `claim` has every port that it asked for, each with a confirmed listener.
    pub fn is_serving(&self, claim: &ObjectRef) -> bool {
        self.tenancies.get(claim).is_some_and(|tenancy| tenancy.standing == Standing::Granted)
            && self.listeners_of(claim).all(|(_, listener)| listener.grant.handle.is_some())
    }

    /// Its address, or until it is created, the one that a claim on it asks for.
    pub fn expected_address(&self) -> Option<&str> {
        if self.handle.is_some() {
            return self.address.as_deref();
        }
        let mut live = self.listeners.values().filter(|listener| listener.is_live());
        live.find_map(|listener| listener.grant.ask.settings.get(terms::ADDRESS)).map(String::as_str)
    }

    pub(crate) fn has_address(&self, address: &str) -> bool {
        self.expected_address().is_some_and(|own| terms::is_same_address(own, address))
    }

    /// The claims that have a place, a listener or a cooling port here.
    pub fn claims(&self) -> impl Iterator<Item = &ObjectRef> {
        let listeners = self.listeners.values().map(|listener| &listener.grant.owner.claim);
        self.tenancies.keys().chain(listeners).chain(self.cooling.values().map(|cooling| &cooling.claim))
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
        match &self.spec.origin {
            Origin::Created { id } => Some(id),
            Origin::Existing { .. } => None,
        }
    }
}

impl Machine for Balancer {
    type Event = BalancerEvent;

    fn new(name: Name) -> Self {
        Self { name, ..Self::default() }
    }

    fn exists(&self) -> bool {
        self.seq != 0
    }

    fn apply(&mut self, event: &BalancerEvent, meta: Meta) {
        self.apply_event(event, meta);
    }

    fn decide(step: &mut Step<Self>, input: &BalancerEvent) {
        decide::decide(step, input);
    }

    fn tags(&self, event: &BalancerEvent) -> Vec<String> {
        let mut tags = vec![tag::balancer(&self.name)];
        // One that stands alone is also found by its object, whose name lacks the last part of its own.
        let object = self.name.rsplit_once('/').and_then(|(object, _)| ObjectRef::parse(object));
        tags.extend(object.as_ref().map(ObjectRef::to_string));
        tags.extend(event.spec().unwrap_or(&self.spec).pool.as_deref().map(tag::pool));
        tags.extend(event.listener().filter(|key| !key.is_implicit()).map(|key| tag::port(key.port)));
        if let Some(claim) = event.claim() {
            let listener = || event.listener().and_then(|key| self.listeners.get(key)).map(|held| &held.grant.owner);
            let tenancy = || self.tenancies.get(claim).map(|tenancy| &tenancy.request.owner);
            let target = event.owner().or_else(listener).or_else(tenancy).and_then(|owner| owner.target.as_ref());
            tags.extend([Some(claim), target].into_iter().flatten().map(ObjectRef::to_string));
        }
        tags.extend(event.pods().map(ObjectRef::to_string));
        if let BalancerEvent::MembersChanged { joined, .. } = event {
            tags.extend(joined.iter().find_map(|(_, member)| member.route()).map(str::to_owned));
        }
        if let BalancerEvent::TenureEnded { tenure } | BalancerEvent::TenureLost { tenure } = event {
            tags.push(tag::TENURE.into());
            tags.extend(tenure.address.iter().map(|address| tag::endpoint(address, tenure.listener.port)));
        }
        tags
    }

    fn wrap(&self, event: BalancerEvent) -> Event {
        Event::Balancer(self.name.clone(), event)
    }
}
