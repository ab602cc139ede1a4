//! Which pool a Service or Pod claims from without a `PortClaim` of its own.

use std::sync::Arc;

use berth_actors::model::{Name, ObjectRef, Request};

use crate::api::{self, Mode, Problem};
use crate::cluster::{Labels, Meta, Object, PODS, StatefulSet, selects};
use crate::doors::berth::delegated;
use crate::doors::pool;
use crate::reconcile::objects::Reader;

pub(super) struct Choice<'a> {
    /// `None` for a StatefulSet's pod between two lives.
    pub meta: Option<&'a Meta>,
    /// The annotations that speak for it.
    pub annotations: &'a Labels,
    /// The names of its pools, as an annotation would list them.
    pub pools: Result<String, Problem>,
}

/// `None` if the Service or Pod claims from no pool.
pub(super) fn pools<'a>(reader: &Reader<'a>, subject: &ObjectRef, held: &[(Name, Arc<Request>)]) -> Option<Choice<'a>> {
    if subject.kind() == PODS.id { for_pod(reader, subject, held) } else { for_service(reader, subject, held) }
}

/// Whether a Service or Pod claims from a pool, with or without success.
pub fn is_claiming(reader: &Reader, subject: &ObjectRef) -> bool {
    pools(reader, subject, &reader.held(subject)).is_some()
}

fn annotated(annotations: &Labels) -> Option<String> {
    annotations.get(api::POOL_ANNOTATION).map(|name| name.trim().to_owned())
}

/// Whether it is a Service with Berth's `loadBalancerClass`.
pub fn has_class(reader: &Reader, target: &ObjectRef) -> bool {
    let service = reader.services().get(target).and_then(|service| service.get());
    service.is_some_and(|service| service.has_berths_class())
}

fn for_service<'a>(reader: &Reader<'a>, subject: &ObjectRef, held: &[(Name, Arc<Request>)]) -> Option<Choice<'a>> {
    let service = reader.services().get(subject)?;
    let meta = &*service.meta;
    let chosen = |pools| Some(Choice { meta: Some(meta), annotations: &meta.annotations, pools });
    if meta.label(api::GENERATED_LABEL).is_some() {
        return None;
    } else if let Some(name) = annotated(&meta.annotations) {
        return chosen(Ok(name));
    }

    let holds = |name: &str| held.iter().any(|(pool, _)| **pool == *name);
    let has_class = has_class(reader, subject);
    let mut selecting = Vec::new();
    let mut admitting = Vec::new();
    for pool in reader.pools().all() {
        let name = pool.meta.name();
        let Some(spec) = pool.get().map(|pool| &pool.spec) else {
            // Nobody can tell whether an unreadable pool still selects it.
            selecting.extend(holds(name).then_some(&pool.meta));
            continue;
        };
        let is_open = || holds(name) || !pool.meta.terminating && pool::admits(reader, spec, subject.namespace());
        let is_selected =
            spec.service_selector.as_ref().is_some_and(|by| selects(by, &meta.labels).unwrap_or(holds(name)));
        let may_join = || {
            service.get().is_none_or(|service| spec.selects_type(&service.kind))
                && delegated::is_selectable(&pool.meta, service)
        };
        let is_selected = is_selected && (holds(name) || may_join());
        if is_selected && !service.get().is_some_and(|service| service.is_headless()) && is_open() {
            selecting.push(&pool.meta);
        } else if has_class && spec.mode == Mode::Direct && is_open() {
            admitting.push(&pool.meta);
        }
    }
    // It stays in the pool that it has, or an edit of an older pool would move its ports.
    let best = |pools: Vec<&Arc<Meta>>| {
        let oldest = pools.into_iter().min_by_key(|pool| (!holds(pool.name()), pool.created));
        oldest.map(|pool| pool.name().to_owned())
    };
    if let Some(name) = best(selecting) {
        return chosen(Ok(name));
    } else if !has_class {
        return None;
    }
    let only = if let [only] = admitting[..] { Some(only.name().to_owned()) } else { None };
    let pools = pools_with_its_ports(reader, subject, &admitting).or_else(|| of_namespace(reader, subject));
    let waits_in = || admitting.iter().map(|pool| pool.name().to_owned()).find(|name| holds(name));
    let advice = format!("name a pool in the annotation {}, on the Service or on its namespace", api::POOL_ANNOTATION);
    chosen(pools.or_else(waits_in).or(only).ok_or_else(|| Problem::new("UnknownPool", advice)))
}

/// An edit of its namespace, or a further pool, must not move a Service's ports.
fn pools_with_its_ports(reader: &Reader, service: &ObjectRef, admitting: &[&Arc<Meta>]) -> Option<String> {
    let is_admitting = |name: &str| admitting.iter().any(|pool| pool.name() == name);
    let mut reservations = reader.reservations(service);
    reservations.retain(|(balancer, _)| is_admitting(balancer.spec.pool_name()));
    // During a move between pools it has places in both, and goes on to the one that it asked last.
    let is_asked = |pool: &str| reader.last_asked(service).iter().any(|(asked, _)| **asked == *pool);
    let (balancer, request) = reservations.iter().min_by_key(|(balancer, _)| !is_asked(balancer.spec.pool_name()))?;
    Some(listed_pools(balancer.spec.pool_name(), request))
}

fn of_namespace(reader: &Reader, service: &ObjectRef) -> Option<String> {
    let namespace = reader.namespaces().named("", service.namespace())?;
    annotated(&namespace.meta.annotations).filter(|names| !names.is_empty())
}

/// The pools of a request to `pool`, as an annotation would list them.
fn listed_pools(pool: &str, request: &Request) -> String {
    if request.placement.is_joint() { request.placement.pools.join(",") } else { pool.to_owned() }
}

fn for_pod<'a>(reader: &Reader<'a>, subject: &ObjectRef, held: &[(Name, Arc<Request>)]) -> Option<Choice<'a>> {
    if let Some(pod) = reader.pods().get(subject) {
        if pod.get().is_some_and(|pod| pod.has_ended) && stateful_set_of(reader, subject).is_none() {
            return None;
        }
        let annotations = &pod.meta.annotations;
        return Some(Choice { meta: Some(&pod.meta), annotations, pools: Ok(annotated(annotations)?) });
    }
    let (pool, request) = held.first()?;
    let annotations = stateful_set_of(reader, subject)?.get()?.pod_annotations();
    Some(Choice { meta: None, annotations, pools: Ok(listed_pools(pool, request)) })
}

/// The StatefulSet that keeps a pod of this name running.
pub fn stateful_set_of<'a>(reader: &Reader<'a>, pod: &ObjectRef) -> Option<&'a Arc<Object<StatefulSet>>> {
    let (name, ordinal) = pod.name().rsplit_once('-')?;
    let ordinal = ordinal.parse().ok()?;
    let set = reader.stateful_sets().named(pod.namespace(), name)?;
    (!set.meta.terminating && set.get()?.has_ordinal(ordinal)).then_some(set)
}
