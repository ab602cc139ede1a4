//! The cluster as Berth sees it: watched objects, cut down to what it needs, and a way to write.

pub mod agents;
mod calling;
mod claim;
mod client;
mod containers;
mod error;
mod failing_watches;
mod family;
mod fence;
mod installation;
mod kinds;
pub mod lease;
mod node_ports;
mod object;
pub mod permissions;
mod pod;
mod pool;
mod recent;
mod resource;
mod selector;
mod slice;
mod table;
mod tables;
mod tunnel;
pub mod watch;
mod write;

pub use claim::PortClaim;
pub use client::{Kube, connect};
pub use containers::PortRole;
pub use error::ApiError;
pub use failing_watches::FailingWatches;
pub use family::FamilyChoice;
pub use fence::Fence;
pub use installation::Installation;
pub use kinds::{GameServer, Namespace, Node, Secret, SecretData, Service, ServicePort, StatefulSet};
pub use node_ports::{NODE_PORTS, NODES_OWN_PORTS, every_node};
pub use object::{Body, Custom, Labels, Meta, Object};
pub use pod::{Gate, Pod};
pub use pool::Pool;
pub use recent::Recent;
pub use resource::*;
pub use selector::selects;
pub use slice::{EndpointSlice, SERVICE_NAME_LABEL};
pub use table::{Change, LabelKey, Table};
pub use tables::{Cluster, Part};
pub use tunnel::Tunnel;
pub use write::{Verb, Write, replacing};

use crate::api::{BalancerSpec, BalancerStatus};

pub type Balancer = Custom<BalancerSpec, BalancerStatus>;
