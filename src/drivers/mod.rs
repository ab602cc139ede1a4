//! The drivers that the controller calls.

pub mod cloud;
mod context;
mod fake;
mod reference;
mod registry;
pub mod webhook;

pub use context::{Context, SecretData};
pub use reference::DriverRef;
pub use registry::{Registry, Surroundings};
