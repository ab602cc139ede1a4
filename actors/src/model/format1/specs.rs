//! The specs of pools and balancers, and a balancer's copy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;

use super::facts::lift_every_port;
use super::ports::{Cooling, Grant};
use crate::model::balancer::{self, BalancerCopy, Kind, Origin, Retire};
use crate::model::{self, Attributes, ListenerKey, Millis, Name, Stamp, pool};

#[derive(Deserialize)]
struct PortRules {
    from: u16,
    to: u16,
    blocked: BTreeSet<u16>,
    max_listeners: u32,
    cooldown: Millis,
}

#[derive(Deserialize)]
pub(super) struct PoolSpec {
    driver: String,
    create_max: Option<u32>,
    parameters: String,
    existing: Vec<Attributes>,
    rules: PortRules,
    per_namespace: bool,
    spread: bool,
    reclaim: Option<Retire>,
    max_ports_per_namespace: Option<u32>,
    batch_window: Millis,
    deleting: bool,
}

#[derive(Deserialize)]
pub(super) struct Spec {
    pool: Option<Name>,
    driver: String,
    origin: Origin,
    parameters: String,
    attributes: Attributes,
    resync: Option<Millis>,
    batch_window: Millis,
    rules: PortRules,
    delisted: bool,
    retire: Option<Retire>,
}

#[derive(Deserialize)]
pub(super) struct Outline {
    stamp: Stamp,
    spec: Spec,
    handle: Option<Arc<Attributes>>,
    address: Option<String>,
    gone: bool,
    grants: BTreeMap<ListenerKey, Grant>,
    cooling: BTreeMap<ListenerKey, Cooling>,
}

impl PortRules {
    /// The ports that a driver had reserved cannot be told from those that were blocked.
    fn convert(self) -> model::PortRules {
        let Self { from, to, blocked, max_listeners, cooldown } = self;
        model::PortRules { from, to, blocked, max_listeners, cooldown, ..model::PortRules::default() }
    }
}

impl PoolSpec {
    pub(super) fn convert(self) -> Arc<pool::PoolSpec> {
        let (driver, every_port) = lift_every_port(self.driver);
        Arc::new(pool::PoolSpec {
            driver,
            create_max: self.create_max,
            parameters: self.parameters,
            existing: self.existing,
            rules: self.rules.convert(),
            every_port,
            per_namespace: self.per_namespace,
            spread: self.spread,
            reclaim: self.reclaim,
            max_ports_per_namespace: self.max_ports_per_namespace,
            max_lists_per_namespace: 0,
            batch_window: self.batch_window,
            deleting: self.deleting,
        })
    }
}

impl Spec {
    pub(super) fn convert(self) -> Arc<balancer::Spec> {
        let (driver, every_port) = lift_every_port(self.driver);
        Arc::new(balancer::Spec {
            kind: self.pool.map_or(Kind::Standalone, Kind::Pooled),
            driver,
            origin: self.origin,
            parameters: self.parameters,
            attributes: self.attributes,
            resync: self.resync,
            batch_window: self.batch_window,
            rules: self.rules.convert(),
            every_port,
            delisted: self.delisted,
            retire: self.retire,
        })
    }
}

impl Outline {
    pub(super) fn convert(self) -> Arc<BalancerCopy> {
        Arc::new(BalancerCopy {
            stamp: self.stamp,
            spec: self.spec.convert(),
            handle: self.handle,
            address: self.address,
            list: Default::default(),
            gone: self.gone,
            grants: self.grants.into_iter().map(|(key, grant)| (key, grant.convert())).collect(),
            cooling: self.cooling.into_iter().map(|(key, cooling)| (key, cooling.convert())).collect(),
        })
    }
}
