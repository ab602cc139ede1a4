//! Today's CRDs, roles, flags and metrics keep all that a release offered. They may offer more.

pub mod crds;
pub mod help;
pub mod metrics;
pub mod roles;
