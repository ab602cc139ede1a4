//! What every front door stands on: objects in, statuses out.
//!
//! ```text
//! watches ─► sources ─► Door::wishes ─► actors ─► log ─► status jobs ─► Door::write
//! ```

pub mod copies;
pub mod door;
mod dry_run;
pub mod limits;
pub mod metrics;
pub mod report;
pub mod sources;
pub mod status;
mod usage;

pub use dry_run::DryRun;
pub use metrics::Metrics;
pub use usage::usage;
