//! An event of any pool or balancer, or of the controller itself.

use serde::{Deserialize, Serialize};

use super::{Alike, BalancerEvent, Class, Name, PoolEvent, SystemEvent};

/// Whose event it is. Each pool and balancer has one actor.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Stream {
    System,
    Pool(Name),
    Balancer(Name),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    System(SystemEvent),
    Pool(Name, PoolEvent),
    Balancer(Name, BalancerEvent),
    /// The same change of backends, behind several ports of one claim.
    Alike(Name, Alike),
}

impl Event {
    pub fn stream(&self) -> Stream {
        match self {
            Self::System(_) => Stream::System,
            Self::Pool(name, _) => Stream::Pool(name.clone()),
            Self::Balancer(name, _) | Self::Alike(name, _) => Stream::Balancer(name.clone()),
        }
    }

    /// The event's kind, version and class.
    pub fn describe(&self) -> (&'static str, u8, Class) {
        match self {
            Self::System(event) => event.describe(),
            Self::Pool(_, event) => event.describe(),
            Self::Balancer(_, event) => event.describe(),
            Self::Alike(_, alike) => {
                let (kind, _, class) = alike.first().describe();
                (kind, alike.version(), class)
            }
        }
    }

    /// What it says of a balancer. Whatever looks for events about backends has to look here.
    pub fn of_balancer(&self) -> &[BalancerEvent] {
        match self {
            Self::Balancer(_, event) => std::slice::from_ref(event),
            Self::Alike(_, alike) => alike.events(),
            Self::System(_) | Self::Pool(..) => &[],
        }
    }

    pub fn is_about_backends(&self) -> bool {
        self.of_balancer().first().is_some_and(BalancerEvent::is_about_backends)
    }

    pub fn kinds() -> impl Iterator<Item = (&'static str, u8)> {
        [SystemEvent::KINDS, PoolEvent::KINDS, BalancerEvent::KINDS].into_iter().flatten().copied()
    }
}
