//! Runs Berth's own controller on simulated machines, in one thread and on a paused clock.
//!
//! Each process has a tokio runtime of its own, and so has the test. [`simulate`] runs them in turn, a tick at a
//! time. So a kill is the end of a runtime, and a pause is a runtime that gets no turns. Every random choice follows
//! from the seed.

mod api_server;
mod disk;
mod executor;
mod faults;
mod host;
mod machine;
mod network;
mod output;
mod process;
mod turns;

pub use api_server::{Account, ApiServer};
pub use executor::{is_simulating, serve_http, simulate};
pub use faults::{Faults, REFUSAL};
pub use host::Sent;
pub use machine::{HEALTH_PORT, HISTORY_PORT, Machine, host_the_test};
pub use network::HttpServer;
pub use process::Process;
pub use turns::elapsed;
