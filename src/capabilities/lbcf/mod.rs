//! What LBCF's door and its driver share. Both call the servers behind `LoadBalancerDriver` objects:
//! the driver to change balancers, and the door to have objects validated and pods judged.

mod clients;
mod objects;
mod resolver;

pub use clients::{CallReport, CallResult, Clients};
pub use objects::{BIND_KIND, Endpoint, RetryDelays, SYSTEM, Success, short_name};
