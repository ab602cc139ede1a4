//! A cluster of real nodes on this machine, each with containerd, a kubelet and kube-proxy. It needs root.
//!
//! The control plane, each node and the [`Outside`] client are machines of their own: each has its own namespaces,
//! and cgroups below the caller's. One bridge joins them, and nothing links them to the host's network. They change
//! no setting of the host, and their processes, cgroups and files go when the owner does, even by SIGKILL.
//!
//! ```no_run
//! # use berth_sandbox::nodes::NodeCluster;
//! let cluster = NodeCluster::start(3)?;
//! let nodes = cluster.block_on(cluster.kubectl(&["get", "nodes"], ""))?;
//! # anyhow::Ok(())
//! ```

pub mod addresses;
mod chart;
mod cluster;
mod control_plane;
mod image;
mod lan;
mod machine;
mod network;
mod node;
mod outside;
mod sample;
mod traffic;
mod volumes;

pub use chart::{BERTH_REPOSITORY, BERTH_TAG};
pub use cluster::NodeCluster;
pub use image::Image;
pub use node::{Node, ProxyMode};
pub use outside::{Outside, Protocol};
pub use sample::{Answer, SAMPLE_IMAGE};
pub use traffic::{Tally, Traffic};
pub use volumes::MOVABLE_STORAGE;
