//! Admission, so that `kubectl apply` shows a refusal. The controller does not depend on it.

mod configurations;
mod defaults;
mod review;
mod server;
mod tls;

pub use configurations::permissions;
pub use server::start;
