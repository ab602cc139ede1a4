//! Whether a pool can be used, and by whom. Every door that claims from pools asks here.

mod agent;
mod backends;
pub mod missing_agents;
mod ports;
mod provider;
mod restored;

use std::net::IpAddr;

use berth_actors::model::balancer::Retire;
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{Balancer, DesiredPort, EveryPort, PortRules};

pub use agent::has_agent;
pub use backends::Finder;
pub use ports::{backends_of_ports, ports_of};
pub use provider::{judge_ranges, provider_of, with_judged_ranges};
pub use restored::{PORTS_UNKNOWN, check_restored_balancers};

use crate::api::{
    BalancerPoolSpec, DriverSpec, Duration, Mode, Placement, Problem, ReclaimPolicy, ServiceSpec, Sharing,
};
use crate::capabilities::Reference;
use crate::capabilities::instance::is_missing;
use crate::cluster::{self, FamilyChoice, Labels, Meta, Object, selects};
use crate::doors::reserved_ports;
use crate::reconcile::limits;
use crate::reconcile::objects::Reader;
use crate::reconcile::status::PENDING;

const MAX_NAME_BYTES: usize = 63;
const MAX_HOST_NAME_BYTES: usize = 253;
const MAX_LISTENERS: u32 = 1000;

/// The model's spec for a pool.
pub fn check<'a>(reader: &Reader, pool: &'a Object<cluster::Pool>) -> Result<&'a PoolSpec, Problem> {
    let body = pool.body.as_ref().map_err(Problem::clone)?;
    restored::check_named(reader, &pool.meta)?;
    provider::check_known(reader, pool.meta.name(), &body.spec)?;
    let checked = body.checked.get_or_init(|| check_alone(&pool.meta, &body.spec)).as_ref().map_err(Problem::clone)?;
    check_driver_change(reader, pool.meta.name(), &checked.driver).map_err(Problem::invalid)?;
    agent::check_switch(reader, pool.meta.name(), &body.spec).map_err(Problem::invalid)?;
    Ok(checked)
}

/// It repeats the schema's rules, which an old API server skips.
fn check_alone(meta: &Meta, spec: &BalancerPoolSpec) -> Result<PoolSpec, Problem> {
    let rules = [
        (meta.name().len() <= MAX_NAME_BYTES, "a pool's name has at most 63 characters"),
        (spec.namespaces.is_some() || spec.namespace_selector.is_some(), "give namespaces or namespaceSelector"),
        ((1..=MAX_LISTENERS).contains(&spec.max_listeners), "maxListeners must be from 1 to 1000"),
        (spec.ports.from <= spec.ports.to, "ports.from must not be above ports.to"),
        (
            spec.service_types.is_empty() || spec.service_selector.is_some(),
            "serviceTypes needs a serviceSelector; {} selects every Service",
        ),
        (spec.existing.iter().all(|handle| !handle.is_empty()), "an entry of existing is empty"),
    ];
    if let Some((_, message)) = rules.iter().find(|(holds, _)| !holds) {
        return Err(Problem::invalid(*message));
    }
    let driver = driver_of(spec).map_err(Problem::invalid)?;
    for selector in spec.namespace_selector.iter().chain(&spec.service_selector) {
        selects(selector, &Labels::new()).map_err(Problem::invalid)?;
    }
    let every_port = EveryPort::of(&spec.listener.checked()?);
    spec.external_networks()?;
    if let Some(dns) = &spec.dns {
        dns.checked_domain().and(dns.ttl_seconds()).map_err(Problem::invalid)?;
    }
    if spec.mode != Mode::Direct && spec.existing.iter().any(|handle| handle.get("id").is_none_or(String::is_empty)) {
        return Err(Problem::invalid(format!("in mode {}, every entry of existing needs an id", spec.mode)));
    }
    let millis = |duration: &Duration| duration.millis().map_err(Problem::invalid);
    let parameters = spec.create.as_ref().map(|create| create.parameters.clone()).unwrap_or_default();
    let parameters = serde_json::Value::Object(parameters).to_string();
    limits::check_size("create.parameters", parameters.len(), limits::MAX_BALANCER_PARAMETER_KIB)
        .map_err(Problem::invalid)?;
    let reclaim = if spec.reclaim_policy == ReclaimPolicy::Delete {
        Some(Retire::Delete)
    } else {
        spec.retire_empty.then_some(Retire::Retain)
    };
    let service = spec.driver.service();
    Ok(PoolSpec {
        driver: driver.to_string(),
        create_max: spec.create.as_ref().map(|create| create.max),
        parameters,
        existing: spec.existing.clone(),
        rules: PortRules {
            from: spec.ports.from,
            to: spec.ports.to,
            blocked: spec.ports.blocked.iter().copied().collect(),
            reserved: None,
            max_listeners: service.map_or(spec.max_listeners, |service| service.capped(spec.max_listeners)),
            cooldown: millis(&spec.port_cooldown)?,
            has_whole_numbers: service.is_some_and(ServiceSpec::has_whole_numbers),
            max_firewall_rules: service.and_then(ServiceSpec::firewall_rules),
        },
        every_port,
        per_namespace: spec.sharing == Sharing::Namespace,
        spread: spec.placement == Placement::Spread,
        reclaim,
        max_ports_per_namespace: spec.max_ports_per_namespace,
        max_lists_per_namespace: service.map_or(0, ServiceSpec::lists_per_namespace),
        batch_window: spec.batch_window.as_ref().map_or(Ok(0), millis)?,
        deleting: meta.terminating,
    })
}

/// The spec of a pool that objects in `namespace` may claim from now.
pub fn usable<'a>(reader: &Reader<'a>, name: &str, namespace: &str) -> Result<&'a BalancerPoolSpec, Problem> {
    let unknown = || Problem::new("UnknownPool", format!("there is no BalancerPool named {name:?}"));
    let pool = reader.pools().named("", name).ok_or_else(unknown)?;
    let invalid = |problem: &Problem| Problem::new("InvalidPool", format!("pool {name}: {}", problem.message));
    check(reader, pool).map_err(|problem| if problem.reason == PENDING { problem } else { invalid(&problem) })?;
    let spec = &pool.body.as_ref().map_err(invalid)?.spec;
    if !admits(reader, spec, namespace) {
        return Err(Problem::new("NamespaceNotAllowed", format!("pool {name} does not admit namespace {namespace}")));
    } else if pool.meta.terminating && reader.recorded_pool(name).is_none() {
        return Err((&berth_actors::model::Reason::PoolDeleting).into());
    }
    reserved_ports::check_answered(reader, pool)?;
    Ok(spec)
}

pub fn admits(reader: &Reader, pool: &BalancerPoolSpec, namespace: &str) -> bool {
    let is_selected = |selector| {
        let found = reader.namespaces().named("", namespace);
        found.is_some_and(|found| selects(selector, &found.meta.labels) == Ok(true))
    };
    pool.namespaces.iter().flatten().any(|allowed| allowed == "*" || allowed == namespace)
        || pool.namespace_selector.as_ref().is_some_and(is_selected)
}

/// The pool's driver, if that can serve the pool.
fn driver_of(spec: &BalancerPoolSpec) -> Result<Reference, String> {
    let driver = spec.driver.get()?;
    driver.check_for_pool(spec)?;
    Ok(Reference::Pool { driver: Box::new(driver.clone()), mode: spec.mode })
}

/// Refuses a driver that cannot serve the balancers that the pool already has.
fn check_driver_change(reader: &Reader, name: &str, driver: &str) -> Result<(), String> {
    let Some(recorded) = reader.recorded_pool(name) else { return Ok(()) };
    if recorded.balancers.is_empty() || recorded.spec.driver == driver {
        return Ok(());
    }
    let Ok(Reference::Pool { driver: old, mode: old_mode }) = Reference::parse(&recorded.spec.driver) else {
        return Ok(());
    };
    let Reference::Pool { driver: new, mode } = Reference::parse(driver)? else { return Ok(()) };
    if (old.name(), old_mode) != (new.name(), mode) {
        return Err("the mode and the kind of driver cannot change while the pool has balancers".into());
    }
    new.check_change(&old)?;
    if old == new { Ok(()) } else { check_instances_stay_in_reach(reader, name, &old, &new) }
}

/// Refuses an edit of a cloud's driver after which Berth could lose a paid instance, or order it again.
fn check_instances_stay_in_reach(
    reader: &Reader,
    pool: &str,
    old: &DriverSpec,
    new: &DriverSpec,
) -> Result<(), String> {
    let fixed = old.capabilities().fixed_settings();
    if fixed.is_empty() {
        return Ok(());
    }
    let balancers = reader.recorded_balancers(|balancer| balancer.spec.is_in(pool) && !balancer.gone);
    // Settings under which no instance is found can be mended.
    let has_instance = balancers.iter().any(|it| it.handle.is_some() && it.has_inventory && !is_missing(it));
    let changed = fixed.into_iter().zip(new.capabilities().fixed_settings()).find(|(old, new)| old != new);
    if has_instance && let Some(((field, value), _)) = changed {
        return Err(format!("{field} cannot change from {value} while the pool has balancers; use a new pool"));
    }
    let may_be_ordered = |it: &Balancer| it.handle.is_none() && it.failure.as_ref().is_none_or(|it| it.is_running());
    match balancers.iter().find(|balancer| may_be_ordered(balancer)) {
        Some(balancer) => Err(format!("the edit of its driver has to wait while {} is being created", balancer.name)),
        None => Ok(()),
    }
}

/// Refuses ports of a protocol that the pool's driver does not offer.
pub fn check_protocols(pool: &BalancerPoolSpec, ports: &[DesiredPort]) -> Result<(), Problem> {
    let driver = pool.driver.get().map_err(Problem::invalid)?;
    match ports.iter().find(|port| !driver.capabilities().offers(port.wanted.protocol)) {
        Some(port) => {
            let message =
                format!("port {} cannot be served, since the pool offers no {}", port.wanted, port.wanted.protocol);
            Err(Problem::new("UnsupportedProtocol", message))
        }
        None => Ok(()),
    }
}

/// Which of a pod's or a node's addresses the pool's balancers can reach, if not any.
pub fn family_choice(pool: &BalancerPoolSpec) -> Option<FamilyChoice> {
    pool.driver.get().ok()?.capabilities().family_choice()
}

/// Whether the pool's driver can leave a terminating backend its open flows, and give it no new ones.
pub fn keeps_flows(reader: &Reader, name: &str) -> bool {
    let pool = reader.pools().named("", name).and_then(|pool| pool.get());
    pool.is_some_and(|pool| pool.spec.driver.get().is_ok_and(|driver| driver.capabilities().keeps_flows()))
}

/// Whether the pool's driver takes a weight for each backend.
pub fn has_weights(pool: &BalancerPoolSpec) -> bool {
    pool.driver.get().is_ok_and(|driver| driver.capabilities().has_weights())
}

/// Reads a balancer's address as people type it. `None` for no text.
pub fn parse_address(text: &str) -> Result<Option<String>, String> {
    let text = text.trim();
    let host = text.trim_end_matches('.').to_ascii_lowercase();
    let is_label =
        |label: &str| !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    let ends_in_a_word =
        host.rsplit('.').next().is_some_and(|last| last.starts_with(|c: char| c.is_ascii_alphabetic()));
    if text.is_empty() {
        Ok(None)
    } else if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(Some(ip.to_canonical().to_string()))
    } else if host.len() <= MAX_HOST_NAME_BYTES && ends_in_a_word && host.split('.').all(is_label) {
        Ok(Some(host))
    } else {
        let shown = &text[..text.floor_char_boundary(MAX_HOST_NAME_BYTES)];
        Err(format!("the address {shown:?} is not one IP address or host name, without a port or a prefix length"))
    }
}
