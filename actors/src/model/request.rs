//! What a claim asks of one pool.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ListenerKey, Millis, ObjectRef, Placement, Protocol, Route, Settings};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub claim: ObjectRef,
    pub uid: String,
    /// The Service or Pod that a hand-written claim points at.
    pub target: Option<ObjectRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub owner: Owner,
    /// When the asking object was made. The oldest waiting claim is served first.
    pub created: Millis,
    pub ports: Vec<DesiredPort>,
    pub placement: Placement,
    /// How its backends are reached. A claim that an edit of its pool has broken goes on by this.
    /// `None` if its door has no use for that, or if it comes from a recovery or from format 1.
    pub target_type: Option<TargetType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TargetType {
    Pod,
    NodePort,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DesiredPort {
    /// An unnamed port's name is its number.
    pub name: String,
    /// The owner's own port: the number it would like, and what it is known by across edits.
    pub wanted: ListenerKey,
    /// This number or none.
    pub exact: Option<u16>,
    /// The first wanted number of the run of consecutive ports that it belongs to.
    pub run: Option<u16>,
    pub settings: Settings,
    /// Where its traffic goes, if each of the claim's ports says so for itself.
    pub destination: Option<Arc<Destination>>,
}

/// It is recorded so that an object which is edited into an invalid one keeps following its pods.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub namespace: String,
    pub service: String,
    pub part: DestinationPart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DestinationPart {
    /// A Service's port.
    Port(u16),
    /// One pod of the StatefulSet with this `serviceName`.
    Ordinal(u16),
}

impl Request {
    pub fn new(owner: Owner, created: Millis, ports: Vec<DesiredPort>) -> Self {
        Self { owner, created, ports, placement: Placement::default(), target_type: None }
    }

    /// Whether this recorded request asks for all that `desired` does. It is not recorded again only to
    /// add its target type, or an upgrade would take every claim through its pool and balancer.
    pub fn asks_the_same(&self, desired: &Self) -> bool {
        let Self { owner, created, ports, placement, target_type } = desired;
        self.owner == *owner
            && self.created == *created
            && self.ports == *ports
            && self.placement == *placement
            && (self.target_type.is_none() || self.target_type == *target_type)
    }

    /// Whether two pools have the same form of a joint claim. Its settings and address are each pool's own.
    pub(super) fn has_same_ports(&self, other: &Self) -> bool {
        let is_same = |(ours, theirs): (&DesiredPort, &DesiredPort)| {
            ours.name == theirs.name
                && ours.wanted == theirs.wanted
                && ours.exact == theirs.exact
                && ours.run == theirs.run
        };
        self.placement.pools == other.placement.pools
            && self.ports.len() == other.ports.len()
            && self.ports.iter().zip(&other.ports).all(is_same)
    }

    /// This request, with the settings that each of its ports has in a `later` one.
    pub(super) fn with_settings_of(&self, later: &Self) -> Self {
        let by_number: BTreeMap<_, _> = later.ports.iter().map(|port| (&port.wanted, port)).collect();
        let mut amended = self.clone();
        for port in &mut amended.ports {
            let by_name = || later.ports.iter().find(|other| other.is_namesake(port));
            if let Some(edited) = by_number.get(&port.wanted).copied().or_else(by_name) {
                port.settings = edited.settings.clone();
            }
        }
        amended
    }

    /// This request, as if it named no other pool.
    pub(crate) fn alone(&self) -> Arc<Self> {
        let mut alone = self.clone();
        alone.placement.pools.clear();
        Arc::new(alone)
    }
}

impl DesiredPort {
    pub fn new(port: u16, protocol: Protocol) -> Self {
        Self {
            name: port.to_string(),
            wanted: ListenerKey::new(port, protocol),
            exact: None,
            run: None,
            settings: Settings::default(),
            destination: None,
        }
    }

    pub fn route(&self) -> Option<&Route> {
        self.wanted.route.as_deref()
    }

    /// The listener that serves it on `port`.
    pub fn at(&self, port: u16) -> ListenerKey {
        ListenerKey { port, ..self.wanted.clone() }
    }

    /// What it is known by when its number is edited.
    pub(super) fn identity_by_name(&self) -> (&str, Protocol, Option<&Route>) {
        (&self.name, self.wanted.protocol, self.route())
    }

    /// Whether `other` is this port with a new number.
    pub fn is_namesake(&self, other: &Self) -> bool {
        self.identity_by_name() == other.identity_by_name()
    }
}

impl Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.part {
            DestinationPart::Port(port) => write!(f, "{}/{}:{port}", self.namespace, self.service),
            DestinationPart::Ordinal(ordinal) => write!(f, "{}/{}#{ordinal}", self.namespace, self.service),
        }
    }
}
