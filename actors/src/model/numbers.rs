//! The public numbers that a pool has chosen for a claim, before its balancer allocates any.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DesiredPort, ListenerKey, Placement, Request};

/// A public number for some of a claim's ports, each by what the port [wants](DesiredPort::wanted).
pub type NumbersByPort = BTreeMap<ListenerKey, u16>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Numbers {
    /// The balancer chooses.
    #[default]
    Any,
    /// A claim that moves keeps these on its next balancer, if they are free there.
    Preferred(NumbersByPort),
    /// A claim on several pools, or one that moves and has a DNS name, gets these or none.
    Required(NumbersByPort),
}

impl Numbers {
    pub fn new(placement: &Placement, numbers: NumbersByPort) -> Self {
        if numbers.is_empty() {
            Self::Any
        } else if placement.is_joint() || placement.host.is_some() {
            Self::Required(numbers)
        } else {
            Self::Preferred(numbers)
        }
    }

    pub fn by_port(&self) -> &NumbersByPort {
        static NONE: NumbersByPort = NumbersByPort::new();
        match self {
            Self::Any => &NONE,
            Self::Preferred(numbers) | Self::Required(numbers) => numbers,
        }
    }

    /// The number that was chosen for `port`, whether it is preferred or required.
    pub fn of(&self, port: &DesiredPort) -> Option<u16> {
        self.by_port().get(&port.wanted).copied()
    }

    /// The one number that will do for `port`, if there is only one.
    pub fn required(&self, port: &DesiredPort) -> Option<u16> {
        match self {
            Self::Required(_) => port.exact.or(self.of(port)),
            Self::Any | Self::Preferred(_) => port.exact,
        }
    }

    /// Whether `port` may have this number.
    pub(super) fn allow(&self, port: &DesiredPort, number: u16) -> bool {
        self.required(port).is_none_or(|required| required == number)
    }

    /// Whether the claim is on several pools, and they have yet to agree on one of its numbers.
    pub(super) fn are_missing_for(&self, request: &Request) -> bool {
        request.placement.is_joint() && request.ports.iter().any(|port| self.of(port).is_none())
    }

    /// Those that still apply after the claim's owner has edited `old` into `new`.
    pub(super) fn after_edit(&self, old: &Request, new: &Request) -> Self {
        if *self == Self::Any {
            return Self::Any;
        }
        let exact_before: BTreeMap<_, _> = old.ports.iter().map(|port| (&port.wanted, port.exact)).collect();
        let unchanged = new.ports.iter().filter(|port| exact_before.get(&port.wanted) == Some(&port.exact));
        let kept = unchanged.filter_map(|port| Some((port.wanted.clone(), self.of(port)?)));
        Self::new(&new.placement, kept.collect())
    }
}
