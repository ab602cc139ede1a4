//! The drivers that the controller calls.

mod context;

pub use context::{Context, SecretData};
