//! The load balancers that Berth manages, and all that the checkers may look at.

mod balancers;
mod driver;
mod observation;
mod ports;
pub mod provider;
mod socket;
mod trail;

pub use balancers::Removal;
pub use driver::Driver;
pub use observation::{Observation, is_ready, is_terminating, name, named};
pub use ports::{Port, grants_of, owner_of, programmed_sockets};
pub use socket::Socket;
pub use trail::{PortState, Trail};
