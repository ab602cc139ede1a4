//! Carries out a balancer's operations on one of LBCF's `LoadBalancerDriver` objects.

mod context;
mod driver;

pub use context::{LbcfContext, LbcfGroup};
pub use driver::Lbcf;
