//! The balancers that a LoadBalancer or a Bind wishes for.

use std::sync::Arc;

use berth_actors::model::balancer::{Origin, Retire, Spec};
use berth_actors::model::{Attributes, Name, ObjectRef};
use berth_actors::{Desired, DesiredBalancer};
use serde_json::json;

use super::adoption;
use crate::api::Problem;
use crate::capabilities::Reference;
use crate::cluster::{Meta, Object};
use crate::doors::lbcf::memory::Specs;
use crate::doors::lbcf::objects::{EnsurePolicy, LoadBalancer, holds};
use crate::doors::lbcf::{Lbcf, hooks, names, rules};
use crate::reconcile::sources::Reader;

/// One balancer, as its object describes it.
struct Described<'a> {
    name: Name,
    spec: Spec,
    /// The `lbInfo` in its status, and whether the driver lacks its attributes.
    made: Option<(&'a Attributes, bool)>,
    /// Only its Bind's status still has it.
    is_dropped: bool,
}

fn spec(driver: ObjectRef, id: String, lb_spec: &Attributes, attributes: &Attributes) -> Spec {
    Spec {
        driver: Reference::Object { object: driver }.to_string(),
        origin: Origin::Created { id },
        parameters: json!(lb_spec).to_string(),
        attributes: attributes.clone(),
        ..Spec::default()
    }
}

pub fn balancer_problem(found: &Object<LoadBalancer>) -> Option<Problem> {
    let body = found.body.as_ref().map_err(Problem::clone);
    body.and_then(|body| rules::balancer(&found.meta, &body.spec).map_err(Problem::invalid)).err()
}

/// Why a driver can take no new balancer.
pub fn driver_problem(door: &Lbcf, reader: &Reader, driver: &ObjectRef) -> Option<Problem> {
    match reader.noting(&reader.part(door.tables()).drivers).get(driver) {
        None => Some(Problem::new("DriverNotFound", hooks::missing(driver))),
        Some(found) if found.meta.terminating || door.is_draining(&found.meta) => {
            Some(Problem::new("DriverDraining", format!("the driver {} is draining", driver.name())))
        }
        Some(_) => None,
    }
}

pub fn of_load_balancer(door: &Lbcf, reader: &Reader, object: &ObjectRef) -> Vec<Desired> {
    let Some(found) = reader.part(door.tables()).balancers.get(object) else { return let_go(door, reader, object) };
    let described = found.get().filter(|_| balancer_problem(found).is_none()).map(|body| {
        let (given, conditions) = (&body.spec, &body.status.conditions);
        let driver = door.driver_named(object.namespace(), &given.lb_driver);
        let spec = spec(driver, found.meta.uid.to_string(), &given.lb_spec, &given.attributes);
        let info = if body.status.lb_info.is_empty() { &given.lb_spec } else { &body.status.lb_info };
        vec![Described {
            name: object.as_str().into(),
            spec: Spec { resync: EnsurePolicy::resync(&given.ensure_policy), ..spec },
            made: holds(conditions, "Created").then_some((info, !holds(conditions, "AttributesSynced"))),
            is_dropped: false,
        }]
    });
    wish(door, reader, &found.meta, described)
}

pub fn of_bind(door: &Lbcf, reader: &Reader, object: &ObjectRef) -> Vec<Desired> {
    let Some(found) = reader.part(door.tables()).binds.get(object) else { return let_go(door, reader, object) };
    let described = found.get().filter(|body| rules::bind(&body.spec).is_ok()).map(|body| {
        let (given, statuses) = (&body.spec, &body.status.load_balancer_statuses);
        // The first spelling stays, so that no record is renamed under its backend.
        for port in given.backends.pods.iter().flat_map(|pods| pods.ports()) {
            let mut spellings = door.memory.spellings.lock();
            let known = spellings.entry(object.clone()).or_default().entry((port.number(), port.protocol()));
            known.or_insert_with(|| port.protocol.clone());
        }
        let describe = |name: &str, driver: &str, lb_spec, attributes: &Attributes, is_dropped| {
            let status = statuses.iter().find(|status| status.name == name && holds(&status.conditions, "Created"));
            let (driver, id) = (door.driver_named(object.namespace(), driver), format!("{}-{name}", found.meta.uid));
            let resync = EnsurePolicy::resync(&given.backends.ensure_policy);
            Described {
                name: names::bound(object, name),
                spec: Spec { resync, ..spec(driver, id, lb_spec, attributes) },
                made: status.map(|status| (&status.lb_info, status.last_synced_attributes != *attributes)),
                is_dropped,
            }
        };
        let listed =
            given.load_balancers.iter().map(|lb| describe(&lb.name, &lb.driver, &lb.spec, &lb.attributes, false));
        let dropped = statuses.iter().filter(|status| given.load_balancers.iter().all(|lb| lb.name != status.name));
        listed
            .chain(dropped.map(|lb| describe(&lb.name, &lb.driver, &lb.lb_info, &lb.last_synced_attributes, true)))
            .collect()
    });
    wish(door, reader, &found.meta, described)
}

/// The balancers of this name that the log has, whichever object they were for.
fn recorded(door: &Lbcf, reader: &Reader, object: &ObjectRef) -> Specs {
    let found = match object.kind() == door.balancers.id {
        true => reader.recorded_balancer(object.as_str()).into_iter().collect(),
        false => reader.recorded_balancers(|balancer| door.object_of(&balancer.name).as_ref() == Some(object)),
    };
    found.iter().map(|balancer| (balancer.name.clone(), balancer.spec.clone())).collect()
}

fn let_go(door: &Lbcf, reader: &Reader, object: &ObjectRef) -> Vec<Desired> {
    let mut all = recorded(door, reader, object);
    all.extend(door.memory.wished.lock().remove(object).into_iter().flat_map(|(_, specs)| specs));
    door.memory.spellings.lock().remove(object);
    all.into_keys().map(|name| Desired::Balancer(name, None)).collect()
}

/// `described` is `None` for an object that cannot be used, which keeps its last good balancers.
fn wish(door: &Lbcf, reader: &Reader, meta: &Meta, described: Option<Vec<Described>>) -> Vec<Desired> {
    let (object, has_finalizer) = (&meta.object, meta.has_finalizer(&door.balancer_finalizer()));
    if meta.terminating && !has_finalizer {
        return let_go(door, reader, object);
    }
    let last = door.memory.wished.lock().get(object).cloned();
    let is_first = last.as_ref().is_none_or(|(uid, _)| *uid != meta.uid);
    let mut known = if is_first { recorded(door, reader, object) } else { Specs::new() };
    known.extend(last.into_iter().flat_map(|(_, specs)| specs));
    let is_own = |spec: &Spec| matches!(&spec.origin, Origin::Created { id } if id.starts_with(&*meta.uid));
    let mut wishes: Vec<_> =
        known.extract_if(.., |_, spec| !is_own(spec)).map(|(name, _)| Desired::Balancer(name, None)).collect();
    let is_ending = meta.terminating && !door.is_protected(meta);
    let retired = |spec: &Spec| Arc::new(Spec { retire: Some(Retire::Delete), ..spec.clone() });

    let is_usable = described.is_some();
    // The finalizer goes first, or a deletion could leave the new balancer behind. One that a user took off stays off.
    let is_guarded = has_finalizer || !known.is_empty() || reader.settings.is_dry_run();
    let (mut specs, mut offers) = (Specs::new(), Vec::new());
    for Described { name, mut spec, made, is_dropped } in described.into_iter().flatten() {
        let made = made.filter(|_| is_first);
        let may_create = || {
            let problem = names::driver_of(&spec).and_then(|driver| driver_problem(door, reader, &driver));
            problem.is_none() && !is_dropped && !meta.terminating && is_guarded
        };
        match known.get(&name) {
            // Neither can change under a balancer that may exist.
            Some(last) => (spec.driver, spec.parameters) = (last.driver.clone(), last.parameters.clone()),
            None if made.is_some() || may_create() => {}
            None => continue,
        }
        let is_retired = is_dropped || known.get(&name).is_some_and(|last| last.retire.is_some());
        offers.extend(made.map(|made| (name.clone(), made)));
        specs.insert(name, if is_retired { retired(&spec) } else { Arc::new(spec) });
    }
    for (name, last) in known {
        specs.entry(name).or_insert_with(|| if is_usable { retired(&last) } else { last });
    }

    specs.retain(|name, spec| {
        let is_gone =
            reader.recorded_balancer(name).is_some_and(|state| state.gone && state.spec.origin == spec.origin);
        // A terminating object waits to see `gone`. Any other frees the name, to use it again.
        if is_gone && !is_ending {
            wishes.push(Desired::Balancer(name.clone(), None));
            return false;
        } else if is_ending {
            *spec = retired(spec);
        }
        let mut wish = DesiredBalancer { spec: Some(spec.clone()), ..DesiredBalancer::default() };
        if let Some((_, (info, is_outdated))) = offers.iter().find(|(offered, _)| offered == name && !is_gone) {
            wish.adopt = Some(((*info).clone(), *is_outdated));
            wish.adopted_backends = adoption::adoptees(door, reader, object, name, spec, info);
        }
        wishes.push(Desired::Balancer(name.clone(), Some(wish)));
        true
    });
    // An object that could never be used has its adoption still to come.
    if is_usable || !is_first {
        door.memory.wished.lock().insert(object.clone(), (meta.uid.clone(), specs));
    }
    wishes
}
