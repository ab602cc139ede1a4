//! What every front door stands on: objects in, statuses out.
//!
//! ```text
//! watches ─► reactor ─► Door::desired ─► actors ─► log ─► status jobs ─► Door::write
//! ```

mod burst;
pub mod copies;
mod dependencies;
pub mod door;
pub mod drains;
mod dry_run;
pub mod limits;
pub mod metrics;
mod move_events;
pub mod moves;
mod queue;
pub mod reach;
pub mod refusals;
pub mod report;
pub mod restores;
mod runtime;
mod scrape;
mod slots;
mod usage;

pub use dry_run::DryRun;
pub use metrics::Metrics;
pub use runtime::{objects, status};
pub use scrape::Sample;
pub use usage::usage;
