//! The pure model: no clock, randomness, I/O or hash-map order. Time and ids arrive in [`Meta`].
//!
//! A [`Pool`] chooses a balancer for each claim. A [`Balancer`] owns its ports, listeners and
//! backends. Both change only by applying events, so folding the log gives the same [`World`].

mod allocate;
pub mod balancer;
pub mod budget;
mod codec;
mod entry;
mod machine;
mod names;
pub mod pool;
mod reason;
mod request;
pub mod terms;
mod world;

pub use allocate::PortRules;
pub use balancer::{Balancer, BalancerEvent};
pub use codec::{Class, DecodeError};
pub use entry::{Entry, Event, Stream, SystemEvent, tag};
pub use machine::{Batch, Machine, Step};
pub use names::{Attributes, ListenerKey, Meta, Millis, Name, ObjectRef, Protocol, Route, Seen, Seq, Socket, Stamp};
pub use pool::{Pool, PoolEvent};
pub use reason::Reason;
pub use request::{Member, Members, Owner, PortAsk, Request, Target};
pub use world::World;

/// Raise this with any change that makes the same inputs give other decisions.
pub const RULES_VERSION: u32 = 1;
