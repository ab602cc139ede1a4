//! What every front door stands on.

pub mod door;
mod dry_run;
pub mod metrics;
pub mod sources;
pub mod status;

pub use dry_run::DryRun;
pub use metrics::Metrics;
