//! The pure model: no clock, randomness, I/O or hash-map order. Time and ids arrive in [`Meta`].
//!
//! A [`Pool`] chooses a balancer for each claim. A [`Balancer`] owns its ports, listeners and
//! backends. Both change only by applying events, so folding the log gives the same [`World`].

mod alike;
mod allocate;
mod backend_specs;
pub mod balancer;
mod batch;
pub mod budget;
mod codec;
mod drain;
mod entry;
mod event;
pub mod format1;
mod left_cooldowns;
mod machine;
mod names;
mod numbers;
mod packing;
mod placement;
pub mod pool;
mod problem;
mod ranges;
mod reason;
mod request;
pub(crate) mod review;
mod rules;
mod safeguards;
mod seen;
mod settings;
mod share;
mod sharing;
mod snapshot;
mod system;
pub mod tag;
mod target;
mod team;
mod world;

pub use alike::Alike;
pub use backend_specs::BackendSpecs;
pub use balancer::{Balancer, BalancerEvent};
pub use batch::Batch;
pub use codec::{Class, DecodeError};
pub use drain::DrainWait;
pub use entry::Entry;
pub use event::{Event, Stream};
pub use left_cooldowns::LeftCooldowns;
pub use machine::{Machine, Step};
pub use names::{Attributes, ListenerKey, Meta, Millis, Name, ObjectRef, Protocol, Route, Seq, Socket, Stamp};
pub use numbers::{Numbers, NumbersByPort};
pub use placement::{Placement, is_same_address};
pub use pool::{Pool, PoolEvent};
pub use problem::{KnownProblem, ProblemKey, Severity};
pub use ranges::{OwnRanges, SourceRanges};
pub use reason::{Reason, Shortage};
pub use request::{DesiredPort, Destination, DestinationPart, Owner, Request, TargetType};
pub use review::{ForeseenMove, Place, Rehearsal, preview_drain};
pub use rules::PortRules;
pub use safeguards::Safeguards;
pub use seen::Seen;
pub use settings::{EveryPort, PinnedTarget, Scheduler, Settings};
pub(crate) use share::share_of;
pub use sharing::{Focus, Sharing};
pub use system::{Ending, Predecessor, RecordMark, Repair, Rewrite, SystemEvent};
pub use target::{BackendSpec, Target};
pub use team::Team;
pub use world::{Recorded, World};

/// Raise this with any change that makes the same inputs give other decisions.
pub const RULES_VERSION: u32 = 2;
