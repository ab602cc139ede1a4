//! `BalancerPool` and `Balancer` objects.

use std::sync::Arc;

use berth_actors::model::balancer::{Orders, Retire};
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{Name, ObjectRef, PortRules, Seen};
use berth_actors::{PoolWish, Wish};

use crate::api::{BalancerPoolSpec, Duration, Placement, Problem, ReclaimPolicy, Sharing};
use crate::cluster::{self, Labels, Object, selects};
use crate::drivers::DriverRef;
use crate::reconcile::sources::Reader;

const MAX_NAME_BYTES: usize = 63;
const MAX_LISTENERS: u32 = 1000;

pub(super) fn wish(reader: &Reader, object: &ObjectRef, seen: Seen) -> Wish {
    let wish = reader.cluster.pools.get(object).map(|pool| match check(reader, pool) {
        Ok(spec) => PoolWish::Spec(Arc::new(spec)),
        Err(_) => PoolWish::Frozen,
    });
    Wish::Pool(Name::from(object.name()), wish, seen)
}

pub(super) fn orders(reader: &Reader, object: &ObjectRef, seen: Seen) -> Option<Wish> {
    let balancer = reader.cluster.balancers.get(object)?;
    let spec = &balancer.get()?.spec;
    let (remove, abandon) = (balancer.meta.terminating, spec.abandon.iter().cloned().collect());
    let orders = Orders { unschedulable: spec.unschedulable, drain: spec.drain, remove, abandon };
    Some(Wish::Orders(Name::from(object.name()), orders, seen))
}

/// The model's spec for a pool. It repeats the schema's rules, which an old API server skips.
pub fn check(reader: &Reader, pool: &Object<cluster::Pool>) -> Result<PoolSpec, Problem> {
    let spec = &pool.body.as_ref().map_err(Problem::clone)?.spec;
    let driver = DriverRef::Pool { driver: spec.driver.clone(), mode: spec.mode };
    driver.check().map_err(Problem::invalid)?;
    let recorded = reader.view.pool(pool.meta.name()).filter(|recorded| !recorded.members.is_empty());
    if recorded
        .and_then(|recorded| DriverRef::parse(&recorded.spec.driver).ok())
        .is_some_and(|old| !old.is_same_kind(&driver))
    {
        return Err(Problem::invalid("the mode and the kind of driver cannot change while the pool has balancers"));
    }
    let rules = [
        (pool.meta.name().len() <= MAX_NAME_BYTES, "a pool's name has at most 63 characters"),
        (spec.namespaces.is_some() || spec.namespace_selector.is_some(), "give namespaces or namespaceSelector"),
        ((1..=MAX_LISTENERS).contains(&spec.max_listeners), "maxListeners must be from 1 to 1000"),
        (spec.ports.from <= spec.ports.to, "ports.from must not be above ports.to"),
        (spec.existing.iter().all(|handle| !handle.is_empty()), "an entry of existing is empty"),
    ];
    if let Some((_, message)) = rules.iter().find(|(holds, _)| !holds) {
        return Err(Problem::invalid(*message));
    }
    for selector in spec.namespace_selector.iter().chain(&spec.service_selector) {
        selects(selector, &Labels::new()).map_err(Problem::invalid)?;
    }
    spec.listener.attributes()?;
    super::delegated::check_pool(spec)?;
    let millis = |duration: &Duration| duration.millis().map_err(Problem::invalid);
    let parameters = spec.create.as_ref().map(|create| create.parameters.clone()).unwrap_or_default();
    Ok(PoolSpec {
        driver: driver.to_string(),
        create_max: spec.create.as_ref().map(|create| create.max),
        parameters: serde_json::Value::Object(parameters).to_string(),
        existing: spec.existing.clone(),
        rules: PortRules {
            from: spec.ports.from,
            to: spec.ports.to,
            blocked: spec.ports.blocked.iter().copied().collect(),
            max_listeners: spec.max_listeners,
            cooldown: millis(&spec.port_cooldown)?,
        },
        per_namespace: spec.sharing == Sharing::Namespace,
        spread: spec.placement == Placement::Spread,
        reclaim: (spec.reclaim_policy == ReclaimPolicy::Delete)
            .then_some(Retire::Delete)
            .or(spec.retire_empty.then_some(Retire::Retain)),
        max_ports_per_namespace: spec.max_ports_per_namespace,
        batch_window: spec.batch_window.as_ref().map_or(Ok(0), millis)?,
        deleting: pool.meta.terminating,
    })
}

/// The spec of a pool that objects in `namespace` may claim from now.
pub fn usable<'a>(reader: &Reader<'a>, name: &str, namespace: &str) -> Result<&'a BalancerPoolSpec, Problem> {
    let unknown = || Problem::new("UnknownPool", format!("there is no BalancerPool named {name:?}"));
    let pool = reader.get(&reader.cluster.pools, "", name).ok_or_else(unknown)?;
    let invalid = |problem: &Problem| Problem::new("InvalidPool", format!("pool {name}: {}", problem.message));
    check(reader, pool).map_err(|problem| invalid(&problem))?;
    let spec = &pool.body.as_ref().map_err(invalid)?.spec;
    if !admits(reader, spec, namespace) {
        return Err(Problem::new("NamespaceNotAllowed", format!("pool {name} does not admit namespace {namespace}")));
    } else if pool.meta.terminating && reader.view.pool(name).is_none() {
        return Err((&berth_actors::model::Reason::PoolDeleting).into());
    }
    Ok(spec)
}

pub fn admits(reader: &Reader, pool: &BalancerPoolSpec, namespace: &str) -> bool {
    let is_selected = |selector| {
        let found = reader.get(&reader.cluster.namespaces, "", namespace);
        found.is_some_and(|found| selects(selector, &found.meta.labels) == Ok(true))
    };
    pool.namespaces.iter().flatten().any(|allowed| allowed == "*" || allowed == namespace)
        || pool.namespace_selector.as_ref().is_some_and(is_selected)
}
