//! The `service` driver, which shares the load balancer that the cluster already has.
//!
//! A balancer is one `LoadBalancer` Service without a selector, in Berth's namespace. A listener is
//! one of its ports, and the backends are that port's EndpointSlices.
//!
//! ```text
//! calls ───┐                                         ┌─► desired: its ports and settings
//!          ├─► dispatcher ─► reconciler ─► writer ───┴─► slices: each port's endpoints
//! watches ─┘                 (per balancer)  └─► answers; a new port's after its trial, by the provider's signals
//! ```

mod address;
mod answers;
mod arrivals;
mod confirmations;
mod dead_ends;
mod desired;
mod dispatcher;
mod driver;
mod handover;
mod merged;
mod namespace;
mod objects;
mod observed;
mod port;
mod ranges;
mod reconciler;
mod scope;
mod settings;
mod signals;
mod slices;
mod terms;
mod trials;
mod view;
mod writer;

pub use driver::Services;
pub use namespace::KubeAccess;
