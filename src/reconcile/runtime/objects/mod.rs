//! The cache of the cluster's objects, and the machinery that turns them into desired state.
//!
//! A door works that out from one object, its subject, and from whatever else it reads through a
//! [`Reader`]. The [`Reactor`] runs it again when any of that changes.

mod awaited;
mod evaluate;
#[cfg(test)]
pub mod fixture;
mod inlet;
mod old_backends;
mod pods_behind;
mod reactor;
mod reader;
mod selection;
pub mod selectorless;
mod settings;
mod shared;
pub mod targets;

pub use inlet::Inlet;
pub use pods_behind::PodsBehind;
pub use reactor::Reactor;
pub use reader::Reader;
pub use settings::Settings;
pub use shared::{Cache, Shared};
