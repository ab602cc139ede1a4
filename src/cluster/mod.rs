//! The cluster as Berth sees it: watched objects, cut down to what it needs, and a way to write.

mod client;
mod kinds;
pub mod lease;
mod object;
mod pod;
mod recent;
mod resource;
mod selector;
mod table;
pub mod watch;

pub use client::{ApiError, Kube, connect};
pub use kinds::{Namespace, Node, Secret, SecretData, Service, ServicePort, StatefulSet};
pub use object::{Body, Custom, Labels, Meta, Object, lenient};
pub use pod::{Gate, Pod};
pub use recent::Recent;
pub use resource::*;
pub use selector::selects;
pub use table::{Change, LabelKey, Table};

use crate::api::{BalancerPoolSpec, BalancerPoolStatus, BalancerSpec, BalancerStatus, PortClaimSpec, PortClaimStatus};

pub type Pool = Custom<BalancerPoolSpec, BalancerPoolStatus>;
pub type Balancer = Custom<BalancerSpec, BalancerStatus>;
pub type PortClaim = Custom<PortClaimSpec, PortClaimStatus>;

pub struct Cluster {
    pub pods: Table<Pod>,
    pub services: Table<Service>,
    pub nodes: Table<Node>,
    pub namespaces: Table<Namespace>,
    pub stateful_sets: Table<StatefulSet>,
    /// Those of Berth's own namespace.
    pub secrets: Table<Secret>,
    pub pools: Table<Pool>,
    pub balancers: Table<Balancer>,
    pub claims: Table<PortClaim>,
    pub clb: crate::doors::clb_ingress::Tables,
    pub lbcf: [crate::doors::lbcf::Tables; 2],
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            pods: Table::new(&PODS).indexed_by_label(),
            services: Table::new(&SERVICES),
            nodes: Table::new(&NODES),
            namespaces: Table::new(&NAMESPACES),
            stateful_sets: Table::new(&STATEFUL_SETS),
            secrets: Table::new(&SECRETS),
            pools: Table::new(&POOLS),
            balancers: Table::new(&BALANCERS),
            claims: Table::new(&PORT_CLAIMS),
            clb: Default::default(),
            lbcf: crate::doors::lbcf::Tables::of_both_groups(),
        }
    }
}
