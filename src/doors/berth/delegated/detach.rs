//! Taking a user's Service off an instance, and restoring it.
//!
//! A cloud's controller finds the listeners to remove by the Service's annotations. So the type
//! changes first, to `NodePort`, which keeps the node ports that those listeners lead to. The rest
//! is restored only once the listeners and the controller's finalizer are gone.

use std::collections::BTreeSet;

use berth_actors::model::{Millis, ObjectRef, OwnRanges, Owner};
use serde_json::{Value, json};

use super::annotations::{CLAIM_ANNOTATION, carried_claim};
use super::due::Due;
use super::granted::{granted_ports, is_changing};
use super::original::{CLUSTER_IP, Detached, NODE_PORT, ORIGINAL_ANNOTATION, Original, original_ports};
use crate::api::{
    ENDPOINTS_ANNOTATION, GENERATED_LABEL, KUBERNETES_RANGES_ANNOTATION, Mode, RangeList, SOURCE_RANGES_ANNOTATION,
};
use crate::capabilities::attachment::{Attachment, LOAD_BALANCER, names_a_balancer};
use crate::capabilities::cloud_controller::{CLEANUP_FINALIZER, cloud_finalizer, is_never_cleaned_up};
use crate::capabilities::delegated::REPAIR_ANNOTATION;
use crate::cluster::{Body, Meta, Object, Service, ServicePort};
use crate::doors::berth::claim::Admitted;
use crate::reconcile::objects::Reader;

fn is_for(owner: &Owner, claim: &ObjectRef, service: &ObjectRef) -> bool {
    owner.claim == *claim && owner.target.as_ref().unwrap_or(claim) == service
}

/// The balancers on which a Service has ports in place, released ones included.
pub(super) fn attachments_of(reader: &Reader, claim: &ObjectRef, service: &ObjectRef) -> Vec<Attachment> {
    let balancers =
        reader.recorded_balancers(|it| it.listeners.values().any(|held| is_for(&held.grant.owner, claim, service)));
    balancers.iter().filter_map(Attachment::of).filter(|attachment| attachment.mode == Mode::InPlace).collect()
}

/// Whether the Service has a listener left there. One that another Service asks for too will never go.
pub(super) fn has_listener_on(
    reader: &Reader,
    attachment: &Attachment,
    claim: &ObjectRef,
    service: &ObjectRef,
) -> bool {
    let mut own = attachment.balancer.listeners.iter().filter(|(_, held)| is_for(&held.grant.owner, claim, service));
    own.any(|(key, _)| {
        !reader.services().all().any(|it| it.meta.object != *service && attachment.is_carried_by(it, key))
    })
}

/// The next step for a Service whose ports on a balancer are no longer its own.
pub(super) fn due(reader: &Reader, found: &Object<Service>) -> Option<Due> {
    let meta = &found.meta;
    let service = found.get()?;
    let carried = carried_claim(meta);
    let is_load_balancer = service.kind == LOAD_BALANCER;
    let may_be_tied = carried.is_some() || is_load_balancer || meta.has_finalizer(CLEANUP_FINALIZER);
    if meta.label(GENERATED_LABEL).is_some() || !may_be_tied {
        return None;
    }
    let claim = carried.as_ref().unwrap_or(&meta.object);
    let attachments = attachments_of(reader, claim, &meta.object);

    // Berth removes the listeners that such a controller leaves, so its finalizer guards nothing.
    let is_stuck =
        carried.is_some() && is_never_cleaned_up(meta) || attachments.iter().any(|it| !it.controller.cleans_up);
    if !is_load_balancer && is_stuck && meta.has_finalizer(CLEANUP_FINALIZER) {
        let others: Vec<_> = meta.finalizers.iter().filter(|name| *name != CLEANUP_FINALIZER).collect();
        return Some(Due::Patch(meta.clone(), json!({"metadata": {"finalizers": others}})));
    } else if meta.terminating {
        return None;
    }

    let detach = |original| Some(Due::Patch(meta.clone(), detachment(meta, service, claim, original, None)));
    let must_leave = |attachment: &&Attachment| {
        let mut released = attachment.balancer.listeners.iter().filter(|(_, held)| !held.is_live());
        released
            .any(|(key, held)| is_for(&held.grant.owner, claim, &meta.object) && attachment.is_carried_by(found, key))
            && !is_changing(&attachment.balancer, claim)
            && granted_ports(claim, meta, service, attachment, true).is_none()
    };
    if let Some(attachment) = attachments.iter().find(must_leave) {
        return detach(Original::before(attachment, meta, service));
    }
    let holds_ports = attachments.iter().any(|attachment| attachment.balancer.listeners_of(claim).next().is_some());
    if holds_ports || carried.is_none() {
        None
    } else if !is_load_balancer {
        let is_off = !attachments.iter().any(|attachment| has_listener_on(reader, attachment, claim, &meta.object));
        is_off.then(|| await_finalizer(found).unwrap_or_else(|| restoration(found, service)))
    } else if names_a_balancer(meta) && Original::on(meta).is_some() {
        detach(Original::of(meta, service))
    } else {
        Some(restoration(found, service))
    }
}

pub(super) fn await_finalizer(found: &Object<Service>) -> Option<Due> {
    cloud_finalizer(&found.meta).map(|finalizer| Due::AwaitFinalizer(found.meta.clone(), finalizer.clone()))
}

/// The first write. `until` is for a Service that leaves an instance of its own.
pub(super) fn detachment(
    meta: &Meta,
    service: &Service,
    claim: &ObjectRef,
    mut original: Original,
    until: Option<Millis>,
) -> Value {
    let policy = if until.is_none() { service.external_traffic_policy.clone() } else { None };
    original.detached = Some(Detached { source_ranges: service.load_balancer_source_ranges.clone(), policy, until });
    if meta.annotation(KUBERNETES_RANGES_ANNOTATION).is_some() {
        original.remember(meta, KUBERNETES_RANGES_ANNOTATION.into());
    }
    let annotations = json!({
        CLAIM_ANNOTATION: claim.to_string(), ORIGINAL_ANNOTATION: json!(original).to_string(),
        ENDPOINTS_ANNOTATION: null, KUBERNETES_RANGES_ANNOTATION: null,
    });
    json!({"metadata": {"annotations": annotations}, "spec": {"type": NODE_PORT, "loadBalancerSourceRanges": null}})
}

/// Takes a Service off an instance that cannot safeguard its ports. It keeps its grants.
///
/// Only a `LoadBalancer` Service may have Kubernetes' source ranges, so they go to Berth's annotation. Were they
/// gone, the ports would open again.
pub(super) fn closure(
    reader: &Reader,
    found: &Object<Service>,
    service: &Service,
    claim: &ObjectRef,
    attachment: &Attachment,
) -> Due {
    let meta = &found.meta;
    let mut original = Original::before(attachment, meta, service);
    original.detached = Some(Detached { policy: service.external_traffic_policy.clone(), ..Detached::default() });
    let mut annotations = json!({
        CLAIM_ANNOTATION: claim.to_string(), ORIGINAL_ANNOTATION: json!(original).to_string(),
        ENDPOINTS_ANNOTATION: null, KUBERNETES_RANGES_ANNOTATION: null,
    });
    let mut warning = "Berth has taken it off its instance, which cannot enforce its settings".to_owned();
    if !service.load_balancer_source_ranges.is_empty() || meta.annotation(KUBERNETES_RANGES_ANNOTATION).is_some() {
        let (OwnRanges::Exactly(ranges) | OwnRanges::AtMost(ranges)) =
            Admitted::by(reader, RangeList::default(), &meta.object).into_own();
        if !ranges.is_empty() {
            annotations[SOURCE_RANGES_ANNOTATION] = ranges.to_string().into();
            warning += &format!("; its source ranges are now in the annotation {SOURCE_RANGES_ANNOTATION}");
        }
    }
    let mut spec = json!({"type": NODE_PORT, "loadBalancerSourceRanges": null});
    // Such a controller leaves its listeners, which would still lead to the node ports.
    if !attachment.controller.cleans_up {
        let ports: Vec<_> = service.ports.iter().map(|port| ServicePort { node_port: None, ..port.clone() }).collect();
        spec = json!({"type": CLUSTER_IP, "loadBalancerSourceRanges": null, "externalTrafficPolicy": null, "ports": ports});
    }
    let patch = json!({"metadata": {"annotations": annotations}, "spec": spec});
    Due::PatchAndWarn { meta: meta.clone(), patch, reason: "Detached", warning }
}

/// The last write.
fn restoration(found: &Object<Service>, service: &Service) -> Due {
    let Original { kind, external_traffic_policy, mut annotations, detached, .. } = Original::of(&found.meta, service);
    let mut ports = original_ports(&found.meta, service);
    if ports.iter().map(|port| (port.port, &port.protocol)).collect::<BTreeSet<_>>().len() < ports.len() {
        ports = service.ports.clone();
    }
    if kind == CLUSTER_IP {
        ports.iter_mut().for_each(|port| port.node_port = None);
    }
    annotations.retain(|key, _| Service::keeps_annotation(key));
    let ours = [CLAIM_ANNOTATION, ORIGINAL_ANNOTATION, ENDPOINTS_ANNOTATION, REPAIR_ANNOTATION];
    annotations.extend(ours.map(|key| (key.into(), None)));
    let mut spec = json!({"type": kind, "externalTrafficPolicy": external_traffic_policy, "ports": ports});
    if kind != LOAD_BALANCER {
        spec["loadBalancerSourceRanges"] = json!(null);
        annotations.insert(KUBERNETES_RANGES_ANNOTATION.into(), None);
    } else if let Some(detached) = detached {
        spec["loadBalancerSourceRanges"] = detached.source_ranges.into();
    }
    Due::Patch(found.meta.clone(), json!({"metadata": {"annotations": annotations}, "spec": spec}))
}
