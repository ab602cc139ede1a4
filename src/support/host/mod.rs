//! All that the controller takes from its machine, apart from plain files and the clock.
//!
//! A simulation puts its own host in place of the real one, and so runs the controller unchanged.

mod current;
mod interface;
mod real;

pub use current::{bind, blocking, host, simulate_host, spawn_vital};
pub use interface::{Host, Listener, PanicHook, SendError, Stream, Work};
