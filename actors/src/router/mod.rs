//! Compares the desired state with the recorded one, and mails each actor what it lacks.
//!
//! It keeps nothing that a restart would miss: every mail follows from state, so a lost one is
//! sent again and a repeated one changes nothing.

mod balancer;
mod causes;
mod claim;
mod commits;
mod state;

pub use state::Router;
