mod network;
pub mod probe;
mod process;
mod wait;

pub use network::{Subnet, free_port};
pub use nix::sys::signal::Signal;
pub use process::Process;
pub use wait::{wait_for, wait_within};
