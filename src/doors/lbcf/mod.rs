//! LBCF's objects, in both of its API groups.
//!
//! A `LoadBalancer`, or each balancer of a `Bind`, is a balancer that stands alone. A `BackendGroup`
//! or a `Bind` is a claim with backends on those. A `BackendRecord` is a copy of one backend.

mod admission;
mod api_group;
mod args;
mod crds;
mod desired;
mod doctor;
mod door;
mod hooks;
mod lookups;
mod memory;
mod metrics;
mod names;
mod objects;
mod predecessor;
mod restored;
mod rules;
mod served;
mod status;
mod written;

pub use api_group::{ApiGroup, NEW, OLD};
pub use args::Args;
pub use door::{LbcfDoor, note_success};
pub use lookups::Lookups;
pub use metrics::count_call;
pub use predecessor::{has_ready_pod, is_running};
pub use status::abandon;
pub use written::remove_old_marks;
