//! A real Kubernetes control plane on loopback, for trying and testing Berth without root or Docker.
//!
//! [`Tools`] finds the programs. [`ControlPlane`] runs etcd, kube-apiserver and kube-controller-manager.
//! [`Kubelet`] stands in for the nodes: its pods answer with their own name, which [`probe`] reads back.
//! [`NginxDriver`] and [`Controller`] run Berth itself. A [`Baseline`] wipes a control plane for its next user.
//!
//! Sandboxes run side by side, each with its own [`Subnet`] and [`free_port`]s, and everything stops on drop.
//!
//! With root, [`nodes`] runs a cluster of real nodes instead.

mod access;
mod baseline;
mod berth;
mod control_plane;
mod etcd;
mod kubelet;
mod network;
pub mod nodes;
pub mod probe;
mod process;
mod scratch;
mod tools;
mod wait;

pub use baseline::Baseline;
pub use berth::{Controller, NAMESPACE, NginxDriver, install_crds};
pub use control_plane::{ControlPlane, Options};
pub use kubelet::{Kubelet, READY_ANNOTATION};
pub use network::{Subnet, free_port};
pub use nix::sys::signal::Signal;
pub use process::Process;
pub use scratch::ScratchDir;
pub use tools::{Browser, GoModule, Tools};
pub use wait::{wait_for, wait_within};
