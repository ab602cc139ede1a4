use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::{Name, ObjectRef, Socket};

/// Why a claim does not have its ports. It holds no running counts, since each change is recorded.
/// Users see the variants' names in conditions and in JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
pub enum Reason {
    /// `owner` is `None` for a listener that Berth did not make.
    PortTaken {
        socket: Socket,
        owner: Option<ObjectRef>,
    },
    PortCooling {
        socket: Socket,
        owner: ObjectRef,
    },
    PortNotAllowed {
        port: u16,
    },
    NoFreePort {
        wanted: u16,
    },
    BalancerFull {
        max: u32,
    },
    TooManyPorts {
        needed: u32,
        max: u32,
    },
    Unschedulable,
    Releasing,
    /// The balancer's first inventory has not come yet.
    Surveying,
    NamespaceLimit {
        max: u32,
    },
    /// `max` is `None` for a pool that may not create balancers.
    PoolFull {
        max: Option<u32>,
    },
    PoolDeleting,
    /// No balancer of the pool has the address that the claim names, and none can get it.
    AddressUnavailable,
    /// The claim's pools cannot all give it the same numbers.
    NoCommonPort,
    /// Another of the claim's pools cannot take it.
    #[strum(serialize = "NoCommonPort")]
    OtherPool {
        pool: Name,
    },
    /// This pool could take the claim, and its pools have yet to agree.
    #[strum(serialize = "NoCommonPort")]
    Comparing,
    /// The balancer has one list of source ranges, and the claim has another.
    #[strum(serialize = "NoRoomForRanges")]
    OtherList,
    #[strum(serialize = "NoRoomForRanges")]
    TooManyLists {
        max: u32,
    },
    /// The pool keeps its last balancer for claims without a list.
    #[strum(serialize = "NoRoomForRanges")]
    LastBalancer,
    /// As `PoolFull`, while some balancers have free slots.
    #[strum(serialize = "PoolFull")]
    PoolShort {
        max: Option<u32>,
        shortage: Shortage,
    },
}

/// Why a balancer's free slots are of no use to a claim.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortage {
    /// The pool's range, if that has no number left on such a balancer.
    pub range: Option<(u16, u16)>,
    /// Some of those numbers are only cooling.
    pub has_cooling: bool,
    /// One that would take the claim, but for its cordon.
    pub cordoned: Option<Name>,
}

impl Reason {
    /// The word for a condition or an Event.
    pub fn code(&self) -> &'static str {
        self.into()
    }

    /// The number that is in the way, if someone else has or had it.
    pub fn socket(&self) -> Option<Socket> {
        match self {
            Self::PortTaken { socket, .. } | Self::PortCooling { socket, .. } => Some(*socket),
            _ => None,
        }
    }

    /// Whether it comes from comparing the claim's pools, and is not this pool's own.
    pub fn is_joint(&self) -> bool {
        matches!(self, Self::NoCommonPort | Self::OtherPool { .. } | Self::Comparing)
    }

    /// Whether the claim's list may take no other balancer, even a new one.
    pub fn limits_lists(&self) -> bool {
        matches!(self, Self::TooManyLists { .. } | Self::LastBalancer)
    }

    /// Whether it passes without anyone's help.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Releasing | Self::Surveying)
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AddressUnavailable => {
                f.write_str("no balancer of the pool has the address that it names, or can get it")
            }
            Self::NoCommonPort => f.write_str("its pools have no free port number in common"),
            Self::OtherPool { pool } => {
                write!(f, "pool {pool} cannot take it, and it gets ports in all its pools or none")
            }
            Self::Comparing => f.write_str("its pools have yet to agree on its port numbers"),
            Self::PortTaken { socket, owner: Some(owner) } => write!(f, "{socket} is held by {owner}"),
            Self::PortTaken { socket, owner: None } => {
                write!(f, "{socket} is held by a listener that Berth did not make")
            }
            Self::PortCooling { socket, owner } => write!(f, "{socket} is cooling down after {owner}"),
            Self::PortNotAllowed { port } => write!(f, "port {port} is blocked or outside the pool's range"),
            Self::NoFreePort { wanted } => write!(f, "the pool's range has no free number for port {wanted}"),
            Self::BalancerFull { max } => write!(f, "its balancer has no room for more than {max} listeners"),
            Self::TooManyPorts { needed, max } => write!(f, "it needs {needed} listeners, and a balancer holds {max}"),
            Self::Unschedulable => f.write_str("the balancer takes no new claims"),
            Self::Releasing => f.write_str("its earlier listener is still being removed"),
            Self::Surveying => f.write_str("the balancer's existing listeners have not been listed yet"),
            Self::NamespaceLimit { max } => write!(f, "the namespace would pass its limit of {max} ports in this pool"),
            Self::PoolFull { max: Some(max) } => {
                write!(f, "no balancer has room, and the pool may create no more than {max} (its create.max)")
            }
            Self::PoolFull { max: None } => f.write_str("no balancer has room, and the pool may not create one"),
            Self::PoolShort { max, shortage } => {
                Self::PoolFull { max: *max }.fmt(f)?;
                if let Some((from, to)) = shortage.range {
                    write!(f, "; the pool's range, {from} to {to}, has no number left")?;
                }
                if shortage.has_cooling {
                    f.write_str(" until released ones have cooled down (its portCooldown)")?;
                }
                shortage.cordoned.iter().try_for_each(|name| write!(f, "; {name} would have room, but is cordoned"))
            }
            Self::OtherList => f.write_str("it can share a balancer only with claims that have the same source ranges"),
            Self::TooManyLists { max } => {
                write!(f, "its source ranges need another balancer, and those of one namespace may take only {max}")
            }
            Self::LastBalancer => f.write_str(
                "its source ranges need another balancer, and the pool keeps its last for claims without any",
            ),
            Self::PoolDeleting => f.write_str("the pool is being deleted"),
        }
    }
}
