mod control_plane;
mod kubelet;
mod network;
pub mod probe;
mod process;
mod tools;
mod wait;

pub use control_plane::{ControlPlane, Options};
pub use kubelet::{Kubelet, READY_ANNOTATION};
pub use network::{Subnet, free_port};
pub use nix::sys::signal::Signal;
pub use process::Process;
pub use tools::Tools;
pub use wait::{wait_for, wait_within};
