//! The balancers that a LoadBalancer or a Bind desires.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_actors::model::balancer::{Origin, Retire, Spec};
use berth_actors::model::{Attributes, Name, ObjectRef};
use berth_actors::{Desired, DesiredBalancer};
use serde_json::json;

use super::adoption;
use crate::api::Problem;
use crate::capabilities::Reference;
use crate::cluster::{Meta, Object};
use crate::doors::lbcf::memory::{DesiredSpecs, Specs};
use crate::doors::lbcf::objects::{Bind, BindSpec, BindStatus, EnsurePolicy, KindStatus, LoadBalancer, holds};
use crate::doors::lbcf::served::Lbcf;
use crate::doors::lbcf::{hooks, names, restored, rules};
use crate::reconcile::objects::Reader;

/// One balancer, as its object describes it.
struct Described<'a> {
    name: Name,
    spec: Spec,
    made: Option<Made<'a>>,
    /// Only its Bind's status still has it.
    is_dropped: bool,
}

/// What an object's status says of a balancer that exists.
struct Made<'a> {
    info: &'a Attributes,
    /// The driver lacks its attributes.
    is_outdated: bool,
}

/// The balancers to offer for adoption.
type Offers<'a> = BTreeMap<Name, Made<'a>>;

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
pub fn driver_problem(lbcf: &Lbcf, reader: &Reader, driver: &ObjectRef) -> Option<Problem> {
    match reader.noting(&reader.part(lbcf.tables()).drivers).get(driver) {
        None => Some(Problem::new("DriverNotFound", hooks::missing(driver))),
        Some(found) if found.meta.terminating || lbcf.is_draining(&found.meta) => {
            Some(Problem::new("DriverDraining", format!("the driver {} is draining", driver.name())))
        }
        Some(_) => None,
    }
}

pub fn of_load_balancer(lbcf: &Lbcf, reader: &Reader, object: &ObjectRef) -> Vec<Desired> {
    let Some(found) = reader.part(lbcf.tables()).balancers.get(object) else { return let_go(lbcf, reader, object) };
    let is_usable = |body: &&LoadBalancer| {
        balancer_problem(found).is_none() && restored::problem(reader, &found.meta, &body.status).is_none()
    };
    let described = found.get().filter(is_usable).map(|body| vec![describe_load_balancer(lbcf, &found.meta, body)]);
    desired(lbcf, reader, &found.meta, described)
}

fn describe_load_balancer<'a>(lbcf: &Lbcf, meta: &Meta, body: &'a LoadBalancer) -> Described<'a> {
    let LoadBalancer { spec: given, status } = body;
    let driver = lbcf.driver_named(meta.namespace(), &given.lb_driver);
    let spec = spec(driver, meta.uid.to_string(), &given.lb_spec, &given.attributes);
    let made = Made {
        info: if status.lb_info.is_empty() { &given.lb_spec } else { &status.lb_info },
        is_outdated: !holds(&status.conditions, "AttributesSynced"),
    };
    Described {
        name: meta.object.as_str().into(),
        spec: Spec { resync: EnsurePolicy::resync(&given.ensure_policy), ..spec },
        made: status.is_made().then_some(made),
        is_dropped: false,
    }
}

pub fn of_bind(lbcf: &Lbcf, reader: &Reader, object: &ObjectRef) -> Vec<Desired> {
    let Some(found) = reader.part(lbcf.tables()).binds.get(object) else { return let_go(lbcf, reader, object) };
    let is_usable = |body: &&Bind| {
        rules::bind(&body.spec).is_ok() && restored::problem(reader, &found.meta, &body.status).is_none()
    };
    let Some(body) = found.get().filter(is_usable) else {
        return desired(lbcf, reader, &found.meta, None);
    };
    note_spellings(lbcf, object, &body.spec);
    desired(lbcf, reader, &found.meta, Some(describe_bind(lbcf, &found.meta, &body.spec, &body.status)))
}

/// The first spelling stays, so that no record is renamed under its backend.
fn note_spellings(lbcf: &Lbcf, bind: &ObjectRef, spec: &BindSpec) {
    for port in spec.backends.pods.iter().flat_map(|pods| pods.ports()) {
        let mut spellings = lbcf.memory.spellings.lock();
        let known = spellings.entry(bind.clone()).or_default().entry((port.number(), port.protocol()));
        known.or_insert_with(|| port.protocol.clone());
    }
}

fn describe_bind<'a>(lbcf: &Lbcf, meta: &Meta, given: &BindSpec, status: &'a BindStatus) -> Vec<Described<'a>> {
    let statuses = &status.load_balancer_statuses;
    let resync = EnsurePolicy::resync(&given.backends.ensure_policy);
    let describe = |name: &str, driver: &str, lb_spec: &Attributes, attributes: &Attributes, is_dropped| {
        let status = statuses.iter().find(|status| status.name == name && holds(&status.conditions, "Created"));
        let made = status
            .map(|status| Made { info: &status.lb_info, is_outdated: status.last_synced_attributes != *attributes });
        let driver = lbcf.driver_named(meta.namespace(), driver);
        let id = format!("{}-{name}", meta.uid);
        let spec = Spec { resync, ..spec(driver, id, lb_spec, attributes) };
        Described { name: names::bound(&meta.object, name), spec, made, is_dropped }
    };
    let listed = given.load_balancers.iter().map(|lb| describe(&lb.name, &lb.driver, &lb.spec, &lb.attributes, false));
    let dropped = statuses.iter().filter(|status| given.load_balancers.iter().all(|lb| lb.name != status.name));
    let dropped = dropped.map(|lb| describe(&lb.name, &lb.driver, &lb.lb_info, &lb.last_synced_attributes, true));
    listed.chain(dropped).collect()
}

/// The balancers of this name that the log has, whichever object they were for.
fn recorded(lbcf: &Lbcf, reader: &Reader, object: &ObjectRef) -> Specs {
    let found = if object.kind() == lbcf.balancers.id {
        reader.recorded_balancer(object.as_str()).into_iter().collect()
    } else {
        reader.recorded_balancers(|balancer| lbcf.object_of(&balancer.name).as_ref() == Some(object))
    };
    found.iter().map(|balancer| (balancer.name.clone(), balancer.spec.clone())).collect()
}

fn let_go(lbcf: &Lbcf, reader: &Reader, object: &ObjectRef) -> Vec<Desired> {
    let mut all = recorded(lbcf, reader, object);
    all.extend(lbcf.memory.desired.lock().remove(object).into_iter().flat_map(|last| last.specs));
    lbcf.memory.spellings.lock().remove(object);
    all.into_keys().map(|name| Desired::Balancer(name, None)).collect()
}

fn retired(spec: &Spec) -> Arc<Spec> {
    Arc::new(Spec { retire: Some(Retire::Delete), ..spec.clone() })
}

/// `described` is `None` for an object that cannot be used, which keeps its last good balancers.
fn desired(lbcf: &Lbcf, reader: &Reader, meta: &Meta, described: Option<Vec<Described>>) -> Vec<Desired> {
    let object = &meta.object;
    if meta.terminating && !meta.has_finalizer(&lbcf.balancer_finalizer()) {
        return let_go(lbcf, reader, object);
    }
    let last = lbcf.memory.desired.lock().get(object).cloned();
    let is_first = last.as_ref().is_none_or(|last| last.uid != meta.uid);
    let mut known = if is_first { recorded(lbcf, reader, object) } else { Specs::new() };
    known.extend(last.into_iter().flat_map(|last| last.specs));

    // Those of an earlier object of the same name are let go.
    let is_own = |spec: &Spec| matches!(&spec.origin, Origin::Created { id } if id.starts_with(&*meta.uid));
    let mut desired: Vec<_> =
        known.extract_if(.., |_, spec| !is_own(spec)).map(|(name, _)| Desired::Balancer(name, None)).collect();

    let is_usable = described.is_some();
    let (specs, offers) = match described {
        Some(described) => next_specs(lbcf, reader, meta, described, known, is_first),
        None => (known, Offers::new()),
    };
    let is_ending = meta.terminating && !lbcf.is_protected(meta);
    let mut kept = Specs::new();
    for (name, spec) in specs {
        let is_gone =
            reader.recorded_balancer(&name).is_some_and(|state| state.gone && state.spec.origin == spec.origin);
        // A terminating object waits to see `gone`. Any other frees the name, to use it again.
        if is_gone && !is_ending {
            desired.push(Desired::Balancer(name, None));
            continue;
        }
        let spec = if is_ending { retired(&spec) } else { spec };
        let mut balancer = DesiredBalancer { spec: Some(spec.clone()), ..DesiredBalancer::default() };
        if !is_gone && let Some(made) = offers.get(&name) {
            balancer.adopt = Some((made.info.clone(), made.is_outdated));
            balancer.adopted_backends = adoption::adopted_backends(lbcf, reader, object, &name, &spec, made.info);
        }
        desired.push(Desired::Balancer(name.clone(), Some(balancer)));
        kept.insert(name, spec);
    }
    // An object that could never be used has its adoption still to come.
    if is_usable || !is_first {
        lbcf.memory.desired.lock().insert(object.clone(), DesiredSpecs { uid: meta.uid.clone(), specs: kept });
    }
    desired
}

/// The described balancers that exist or may be created, and as retired the known ones that are no longer
/// described. Only the first look at an object offers any for adoption.
fn next_specs<'a>(
    lbcf: &Lbcf,
    reader: &Reader,
    meta: &Meta,
    described: Vec<Described<'a>>,
    known: Specs,
    is_first: bool,
) -> (Specs, Offers<'a>) {
    // The finalizer goes first, or a deletion could leave the new balancer behind. One that a user took off stays off.
    let is_guarded =
        meta.has_finalizer(&lbcf.balancer_finalizer()) || !known.is_empty() || reader.settings.is_dry_run();
    let mut specs = Specs::new();
    let mut offers = Offers::new();
    for Described { name, mut spec, made, is_dropped } in described {
        let offer = if is_first { made } else { None };
        let last = known.get(&name);
        if let Some(last) = last {
            // Neither can change under a balancer that may exist.
            spec.driver = last.driver.clone();
            spec.parameters = last.parameters.clone();
        } else if offer.is_none() {
            let problem = names::driver_of(&spec).and_then(|driver| driver_problem(lbcf, reader, &driver));
            // The log may have lost a creation that was under way. Deleting the balancer repeats that, and so finds it.
            let may_exist = is_first && !lbcf.is_protected(meta);
            let may_create = problem.is_none() && !is_dropped && is_guarded && (!meta.terminating || may_exist);
            if !may_create {
                continue;
            }
        }
        if let Some(offer) = offer {
            offers.entry(name.clone()).or_insert(offer);
        }
        let is_retired = is_dropped || last.is_some_and(|last| last.retire.is_some());
        specs.insert(name, if is_retired { retired(&spec) } else { Arc::new(spec) });
    }
    for (name, last) in known {
        specs.entry(name).or_insert_with(|| retired(&last));
    }
    (specs, offers)
}
