//! Rewriting a user's Service to its granted ports, and restoring it.

use std::collections::{BTreeMap, BTreeSet};

use berth_actors::model::{ObjectRef, Owner};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::json;

use super::original::{ORIGINAL_ANNOTATION, Original, Shift, original_ports};
use super::{Attachment, CLAIM_ANNOTATION, Due, LOAD_BALANCER, PINNED_TARGET};
use super::{carried_claim, is_changing, traffic_policy};
use crate::api::{ENDPOINTS_ANNOTATION, GENERATED_LABEL, Mode};
use crate::cluster::{Body, Meta, Object, Service, ServicePort};
use crate::reconcile::report::Report;
use crate::reconcile::sources::Reader;

const CLUSTER_IP: &str = "ClusterIP";

/// `None` if this balancer does not have every port of the Service, and `Some(None)` if nothing is due.
pub(super) fn rewrite(
    reader: &Reader,
    claim: &ObjectRef,
    target: &ObjectRef,
    attachment: &Attachment,
    report: &Report,
) -> Option<Option<Due>> {
    let found = reader.services().get(target)?;
    let (meta, service) = (&found.meta, found.get()?);
    if meta.terminating || carried_claim(meta).is_some_and(|carried| carried != *claim) {
        return None;
    }
    let is_attached = service.kind == LOAD_BALANCER && attachment.mentions(meta).next().is_some();
    let (ports, shifts) = granted_ports(claim, meta, service, attachment, is_attached)?;
    let mut original = Original { ports: shifts, ..original_of(meta, service, attachment) };
    let own_policy = service.external_traffic_policy.as_deref().filter(|_| is_attached);
    let policy = traffic_policy(meta).ok().flatten().or(own_policy).unwrap_or("Local");

    // What another balancer needed goes, as does an id that enforce-shared-lb put under the wrong key.
    let (mut annotations, needed) = (original.annotations.clone(), attachment.annotations());
    original.annotations.retain(|key, _| needed.contains_key(key));
    annotations.extend(needed.into_iter().map(|(key, value)| (key, Some(value))));
    annotations.insert(CLAIM_ANNOTATION.into(), Some(claim.to_string()));
    annotations.insert(ORIGINAL_ANNOTATION.into(), Some(json!(original).to_string()));
    annotations.retain(|key, value| Service::keeps_annotation(key) && meta.annotation(key) != value.as_deref());

    let has_spec = is_attached && ports == service.ports && own_policy == Some(policy);
    if has_spec && annotations.is_empty() {
        return Some(None);
    } else if claim == target {
        let endpoints: Vec<_> = report.endpoints.iter().filter(|it| it.balancer == *attachment.balancer.name).collect();
        annotations.insert(ENDPOINTS_ANNOTATION.into(), Some(json!(endpoints).to_string()));
    }
    let mut patch = json!({"metadata": {"annotations": annotations}});
    if !has_spec {
        patch["spec"] = json!({"type": LOAD_BALANCER, "externalTrafficPolicy": policy, "ports": ports});
    }
    Some(Some(Due::Patch(meta.clone(), patch)))
}

/// `None` unless every port has a confirmed grant of its own.
fn granted_ports(
    claim: &ObjectRef,
    meta: &Meta,
    service: &Service,
    attachment: &Attachment,
    is_attached: bool,
) -> Option<(Vec<ServicePort>, Vec<Shift>)> {
    let mut grants: Vec<_> =
        attachment.balancer.listeners_of(claim).filter(|(_, held)| held.grant.handle.is_some()).collect();
    let granted = |(own, now): (ServicePort, &ServicePort)| {
        let wanted = own.protocol().ok()?.socket(own.port);
        let (key, held) = grants.remove(grants.iter().position(|(_, held)| held.grant.ask.wanted.socket() == wanted)?);
        let pinned = held.grant.ask.settings.get(PINNED_TARGET).and_then(|number| number.parse::<u16>().ok());
        let pinned = pinned.map(|number| IntOrString::Int(if number == 0 { key.port } else { number }.into()));
        let target_port = pinned.or(own.target_port.clone());
        let name = now.name.clone().or_else(|| (!is_attached).then(|| own.port.to_string()));
        let replaced = own.target_port.filter(|own| Some(own) != target_port.as_ref());
        let shift = Shift {
            name: own.name,
            protocol: own.protocol,
            port: own.port,
            external_port: key.port,
            target_port: replaced,
        };
        Some((ServicePort { name, port: key.port, target_port, ..now.clone() }, shift))
    };
    let ports = original_ports(meta, service).into_iter().zip(&service.ports);
    ports.map(granted).collect::<Option<(Vec<_>, Vec<_>)>>().filter(|(ports, _)| !ports.is_empty())
}

/// What the Service would go back to, were it attached now.
fn original_of(meta: &Meta, service: &Service, attachment: &Attachment) -> Original {
    let mentions: Vec<_> = attachment.mentions(meta).collect();
    let mut original = match Original::on(meta) {
        Some(known) if service.kind == LOAD_BALANCER => known,
        Some(known) => Original { annotations: known.annotations, ..as_it_is(service) },
        // Another tool rewrote it. Left a LoadBalancer, it would get a paid balancer of its own.
        None if service.kind == LOAD_BALANCER && !mentions.is_empty() => {
            Original { kind: CLUSTER_IP.into(), external_traffic_policy: None, ..as_it_is(service) }
        }
        None => as_it_is(service),
    };
    for key in attachment.annotations().into_keys() {
        let before = meta.annotations.get(&key).cloned();
        original.annotations.entry(key).or_insert(before);
    }
    original.annotations.extend(mentions.into_iter().map(|key| (key.to_owned(), None)));
    original
}

/// Takes a Service off its balancer once its ports there are no longer its own.
pub(super) fn restore(reader: &Reader, found: &Object<Service>) -> Option<Due> {
    let (meta, service, carried) = (&found.meta, found.get()?, carried_claim(&found.meta));
    if meta.terminating || meta.label(GENERATED_LABEL).is_some() || carried.is_none() && service.kind != LOAD_BALANCER {
        return None;
    }
    let claim = carried.as_ref().unwrap_or(&meta.object);
    let is_its_grant = |owner: &Owner| owner.claim == *claim && *owner.target.as_ref().unwrap_or(claim) == meta.object;
    let balancers =
        reader.recorded_balancers(|balancer| balancer.listeners.values().any(|held| is_its_grant(&held.grant.owner)));
    let attachments: Vec<_> =
        balancers.iter().filter_map(Attachment::of).filter(|attachment| attachment.mode == Mode::InPlace).collect();

    let blocked = attachments.iter().find(|attachment| {
        let mut released = attachment.balancer.listeners.iter().filter(|(_, held)| !held.is_live());
        released.any(|(key, held)| is_its_grant(&held.grant.owner) && attachment.is_carried_by(found, key))
    });
    let holds_ports = attachments.iter().any(|attachment| attachment.balancer.listeners_of(claim).next().is_some());
    let has_a_place = attachments.iter().any(|attachment| {
        is_changing(&attachment.balancer, claim) || granted_ports(claim, meta, service, attachment, true).is_some()
    });
    let original = match blocked {
        Some(attachment) if !has_a_place => original_of(meta, service, attachment),
        None if !holds_ports && carried.is_some() => Original::on(meta).unwrap_or_else(|| as_it_is(service)),
        _ => return None,
    };
    Some(restoration(found, service, original))
}

fn as_it_is(service: &Service) -> Original {
    let (kind, external_traffic_policy) = (service.kind.clone(), service.external_traffic_policy.clone());
    Original { kind, external_traffic_policy, annotations: BTreeMap::new(), ports: Vec::new() }
}

fn restoration(found: &Object<Service>, service: &Service, original: Original) -> Due {
    let Original { kind, external_traffic_policy, mut annotations, .. } = match service.kind == LOAD_BALANCER {
        true => original,
        false => Original { annotations: original.annotations, ..as_it_is(service) },
    };
    let mut ports = original_ports(&found.meta, service);
    if ports.iter().map(|port| (port.port, &port.protocol)).collect::<BTreeSet<_>>().len() < ports.len() {
        ports = service.ports.clone();
    }
    ports.iter_mut().filter(|_| kind == CLUSTER_IP).for_each(|port| port.node_port = None);
    annotations.retain(|key, _| Service::keeps_annotation(key));
    annotations.extend([CLAIM_ANNOTATION, ORIGINAL_ANNOTATION, ENDPOINTS_ANNOTATION].map(|key| (key.into(), None)));
    let mut spec = json!({"type": kind, "externalTrafficPolicy": external_traffic_policy, "ports": ports});
    if kind != LOAD_BALANCER {
        spec["loadBalancerSourceRanges"] = json!(null);
        annotations.insert(crate::api::SOURCE_RANGES_ANNOTATION.into(), None);
    }
    Due::Patch(found.meta.clone(), json!({"metadata": {"annotations": annotations}, "spec": spec}))
}
