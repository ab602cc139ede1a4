//! Every cached object, in one table for each kind.

use std::any::Any;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::OnceLock;

use ipnet::IpNet;

use super::resource::*;
use super::{
    Balancer, EndpointSlice, GameServer, Namespace, Node, Pod, Pool, PortClaim, Secret, Service, StatefulSet, Table,
};

pub struct Cluster {
    pub pods: Table<Pod>,
    pub services: Table<Service>,
    pub nodes: Table<Node>,
    pub namespaces: Table<Namespace>,
    pub stateful_sets: Table<StatefulSet>,
    /// Those of Berth's own namespace.
    pub secrets: Table<Secret>,
    /// Those that neither Kubernetes' own controller nor Berth keeps.
    pub slices: Table<EndpointSlice>,
    pub game_servers: Table<GameServer>,
    pub pools: Table<Pool>,
    pub balancers: Table<Balancer>,
    pub claims: Table<PortClaim>,
    parts: HashMap<&'static str, Box<dyn Any + Send + Sync>>,
}

/// Stands for the tables of kinds that only one front door knows.
pub struct Part<T> {
    id: &'static str,
    new: fn() -> T,
    /// What is read before anything was written.
    empty: OnceLock<T>,
}

impl<T> Part<T> {
    /// `main` is one of its kinds. The type is no key, since two API groups can share their types.
    pub const fn new(main: &Resource, new: fn() -> T) -> Self {
        Self { id: main.id, new, empty: OnceLock::new() }
    }
}

impl Cluster {
    /// Refuses an address that is not outside the cluster, in one of the `external` networks.
    pub fn check_external(&self, ip: IpAddr, external: &[IpNet]) -> Result<(), String> {
        let is_in_cluster = self.pods.at(ip).next().is_some()
            || self.nodes.at(ip).next().is_some()
            || self.services.at(ip).next().is_some();
        if !external.iter().any(|network| network.contains(&ip)) {
            Err(format!("{ip} is not a pod of this namespace, and is outside the pool's externalBackends"))
        } else if is_in_cluster {
            Err(format!("{ip} is the address of a node, a Service or another namespace's pod"))
        } else {
            Ok(())
        }
    }

    pub fn part<T: Any>(&self, part: &'static Part<T>) -> &T {
        let stored = self.parts.get(part.id).and_then(|stored| stored.downcast_ref());
        stored.unwrap_or_else(|| part.empty.get_or_init(part.new))
    }

    #[expect(clippy::expect_used, reason = "a kind belongs to one part, and that part has one type")]
    pub fn part_mut<T: Any + Send + Sync>(&mut self, part: &Part<T>) -> &mut T {
        let stored = self.parts.entry(part.id).or_insert_with(|| Box::new((part.new)()));
        stored.downcast_mut().expect("two parts share a kind")
    }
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
            slices: Table::new(&ENDPOINT_SLICES).indexed_by_label(),
            game_servers: Table::new(&GAME_SERVERS),
            pools: Table::new(&POOLS),
            balancers: Table::new(&BALANCERS),
            claims: Table::new(&PORT_CLAIMS),
            parts: HashMap::new(),
        }
    }
}
