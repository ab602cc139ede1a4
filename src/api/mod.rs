//! Berth's own API, `berth.dev/v1alpha1`. The CRDs are generated from these types.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their type")]

mod balancer;
mod claim;
mod condition;
mod duration;
mod listener;
mod pool;

pub use balancer::*;
pub use claim::*;
pub use condition::{Condition, Problem};
pub use duration::{Duration, format_time, parse_time};
pub use listener::*;
pub use pool::*;

/// On a Service or Pod: the pool to claim ports from.
pub const POOL_ANNOTATION: &str = "berth.dev/pool";
/// On a Service or Pod: which of its ports to claim.
pub const PORTS_ANNOTATION: &str = "berth.dev/ports";
/// On a Service or Pod: `"true"` forbids shifting a port.
pub const EXACT_PORTS_ANNOTATION: &str = "berth.dev/exact-ports";
/// Written by Berth: the target's endpoints, as JSON.
pub const ENDPOINTS_ANNOTATION: &str = "berth.dev/endpoints";
/// On an object that Berth keeps for another: that one's kind.
pub const GENERATED_LABEL: &str = "berth.dev/generated-for";
pub const LOAD_BALANCER_CLASS: &str = "berth.dev/berth";
pub const READINESS_GATE: &str = "berth.dev/registered";
/// On pools and balancers, until they are empty.
pub const FINALIZER: &str = "berth.dev/in-use";

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
