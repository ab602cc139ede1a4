//! UDP, which a relay of the driver's own carries in place of nginx.
//!
//! nginx loses every flow at a reload, and without one it cannot end any. The relay ends exactly
//! the flows that a change forbids. Like nginx it is a process of its own, so it outlives a crash of
//! the driver, and the next driver adopts it.
//!
//! The driver's `supervisor` sends it the `routes`. In the `relay`, each `port` has its `flows`,
//! and shares them out among its `backends`.

mod backends;
mod flows;
mod port;
mod relay;
mod routes;
mod supervisor;
mod wire;

pub use self::relay::run;
#[cfg(test)]
pub use self::relay::serve;
pub use self::routes::Routes;
pub use self::supervisor::{Launch, Relay, launch_process};
