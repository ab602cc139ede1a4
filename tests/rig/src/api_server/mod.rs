//! A simulated API server. `tests/e2e/api_server/` runs the same tests on it and on the real one.
//!
//! It has versions and conflicts, lists and watches, the four kinds of write, finalizers, RBAC, and the defaults of
//! Services, Pods and CRDs. It checks no schema, calls no admission and runs no controller. A request that it cannot
//! simulate gets HTTP 501.

mod built_in;
mod json;
mod kinds;
mod patch;
mod rbac;
mod reads;
mod refusal;
mod route;
mod schema;
mod selector;
mod server;
mod services;
mod state;
mod writes;

pub use rbac::Account;
pub use server::ApiServer;
