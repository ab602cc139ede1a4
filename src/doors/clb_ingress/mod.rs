//! The front door for clb-controller's `ClbIngress`: a claim for exact ports on a pool with one balancer.
//!
//! ```text
//! ClbIngress ─► rules ─► claim, on each pool that its label names ─► status
//!                          ├─ backends: Services and Pods, or AppSvc and AppNode
//!                          └─ adoption: CloudListener
//! ```

mod adoption;
mod api;
mod backends;
mod claim;
mod crds;
mod door;
mod flags;
mod keys;
mod pool;
mod rules;
mod shortfalls;
mod status;
mod tables;
mod tls;

pub use door::{ClbIngresses, needs};
pub use flags::Args;
pub use keys::Keys;
