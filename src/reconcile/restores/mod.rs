//! Telling which is newer, the log or the cluster, when either may have come from a backup.

mod backup;
mod comparison;
mod origin;

pub use backup::{backup_annotations, copy_in};
pub use comparison::{Comparison, Copies, compare, names_log, was_closed_in};
pub use origin::{Origin, Provenance};
