//! The modes `Delegate` and `InPlace`, where the cloud's own controller makes the listeners.
//!
//! The model knows no mode. The `delegated` driver answers its calls about listeners, and checks that
//! the cloud's controller does its part. A status job here writes the `LoadBalancer` Service that
//! carries the granted ports: a `companion`, or the user's own, which is rewritten `in_place` and
//! later has to `detach`.

mod admit;
mod annotations;
mod claim;
mod companion;
mod detach;
mod due;
mod granted;
mod in_place;
mod original;
mod qualify;
mod repair;
mod rewrite;
mod write;

pub(super) use admit::{admit, is_selectable};
pub use annotations::{CLAIM_ANNOTATION, COMPATIBILITY_ANNOTATION};
pub(super) use annotations::{POLICY_ANNOTATION, carried_claim};
pub(super) use original::original_ports;
pub(super) use qualify::qualify;
pub(super) use write::{on_commit, write};
