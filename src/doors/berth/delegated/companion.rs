//! The `LoadBalancer` Service that Berth keeps for a claim in `Delegate`, one for each balancer that it is on.

use berth_actors::model::ObjectRef;
use berth_actors::model::balancer::Listener;
use serde_json::{Value, json};

use super::annotations::{CLAIM_ANNOTATION, carried_claim, chosen_policy};
use super::due::Due;
use super::granted::is_changing;
use super::original::original_ports;
use super::repair::repair_annotation;
use crate::api::{Condition, GENERATED_LABEL, Problem};
use crate::capabilities::attachment::{Attachment, LOAD_BALANCER, MIN_NAME_CHARS, companion_suffix};
use crate::cluster::{Meta, Object, PORT_CLAIMS, SERVICES, Service, ServicePort, replacing};
use crate::reconcile::objects::Reader;
use crate::reconcile::status::PENDING;

const BALANCER_ANNOTATION: &str = "berth.dev/balancer";

/// Says so if no name is short enough.
pub(super) fn warning(claim: &ObjectRef, attachment: &Attachment) -> Option<Condition> {
    let most = attachment.controller.max_name_chars?.saturating_sub(MIN_NAME_CHARS);
    let message = format!(
        "the cloud's controller names a backend group after its Service and namespace, and the cloud may refuse \
         that name if the namespace has more than {most} characters"
    );
    (claim.namespace().len() > most).then(|| Condition::new("NameFits", false, "NameTooLong", message))
}

pub(super) fn due(
    reader: &Reader,
    claim: &ObjectRef,
    target: &ObjectRef,
    attachment: &Attachment,
) -> Result<Option<Due>, Problem> {
    let existing = attachment.carrier(claim, target, |name| reader.services().get(name));
    let object = existing.map_or_else(|| attachment.new_companion_name(claim), |existing| existing.meta.object.clone());
    if let Some(meta) = existing.map(|existing| &existing.meta) {
        if meta.label(GENERATED_LABEL).is_none() && carried_claim(meta).is_none() {
            return Err(Problem::new("ServiceNameTaken", format!("{object} is in the way of its companion")));
        } else if meta.terminating {
            return Err(Problem::new(PENDING, format!("{object} is still being deleted")));
        }
    }
    if is_changing(&attachment.balancer, claim) {
        return Ok(None);
    }
    let removal = || Ok(existing.map(|existing| Due::Delete(existing.meta.clone())));
    let Some(served) = reader.services().get(target) else { return removal() };
    let service = served.body.as_ref().map_err(Problem::clone)?;
    let old = existing.and_then(|found| found.get());
    let ports = ports(claim, attachment, &original_ports(&served.meta, service), old);
    if ports.is_empty() {
        return removal();
    }

    let (owner_resource, owner) = match reader.claims().get(claim) {
        Some(written) => (&PORT_CLAIMS, &written.meta),
        None => (&SERVICES, &served.meta),
    };
    let mut annotations = attachment.annotations();
    annotations.insert(CLAIM_ANNOTATION.into(), claim.to_string());
    annotations.insert(BALANCER_ANNOTATION.into(), attachment.balancer.name.to_string());
    annotations.extend(existing.and_then(|existing| repair_annotation(reader, &existing.meta, claim, attachment)));
    let has_metadata = |meta: &Meta| {
        annotations.iter().all(|(key, value)| meta.annotations.get(key) == Some(value))
            && attachment.controller.harmful_annotations(meta).next().is_none()
            && meta.label(GENERATED_LABEL) == Some(claim.kind())
            && meta.owner.as_ref().is_some_and(|found| found.uid == *owner.uid)
    };
    // One that serves with Local keeps it, also on a cloud where a new one would not get it.
    let usual = if old.is_some_and(Service::is_local) { "Local" } else { attachment.controller.traffic_policy };
    let policy = chosen_policy(reader, attachment, &served.meta)?.unwrap_or(usual);
    // What the policy needs goes along with any write, but is no reason to rewrite a companion that serves.
    let mut written = json!(annotations);
    for (key, value) in attachment.annotations_for_policy(policy) {
        written[key] = value.into();
    }
    for key in existing.iter().flat_map(|existing| attachment.controller.harmful_annotations(&existing.meta)) {
        written[key] = json!(null);
    }
    let metadata = json!({
        "labels": {GENERATED_LABEL: claim.kind()}, "annotations": written,
        "ownerReferences": [owner.reference(owner_resource)],
    });
    let spec = spec_of(LOAD_BALANCER, Some(policy), &ports, service);
    let Some(existing) = existing else {
        return Ok(Some(Due::Create(object, json!({"metadata": metadata, "spec": spec}))));
    };
    let old = old.map(|old| spec_of(&old.kind, old.external_traffic_policy.as_deref(), &old.ports, old));
    if old.as_ref() == Some(&spec) && has_metadata(&existing.meta) {
        return Ok(None);
    }
    let patch = json!({"metadata": metadata, "spec": replacing(old.unwrap_or_default(), spec)});
    Ok(Some(Due::Patch(existing.meta.clone(), patch)))
}

/// The fields that Berth sets. Those that choose the pods are taken from `pods`.
fn spec_of(kind: &str, policy: Option<&str>, ports: &[ServicePort], pods: &Service) -> Value {
    json!({
        "type": kind, "externalTrafficPolicy": policy, "ports": ports,
        "selector": pods.selector, "publishNotReadyAddresses": pods.publish_not_ready_addresses,
        "sessionAffinity": pods.session_affinity,
    })
}

/// The confirmed grants that the target has a port for. Node ports are the companion's own.
fn ports(claim: &ObjectRef, attachment: &Attachment, own: &[ServicePort], old: Option<&Service>) -> Vec<ServicePort> {
    let is_confirmed = |held: &Listener| held.grant.is_handed_over() && !held.is_emptied;
    let confirmed = attachment.balancer.listeners_of(claim).filter(|(_, held)| is_confirmed(held));
    let ports = confirmed.filter_map(|(key, held)| {
        let desired = &held.grant.desired;
        let mut alike = own.iter().filter(|port| port.protocol() == Ok(desired.wanted.protocol));
        let by_number = alike.clone().find(|port| port.port == desired.wanted.port);
        let port = by_number.or_else(|| alike.find(|port| port.name.as_ref() == Some(&desired.name)))?;
        let node_port = old.and_then(|old| old.port(key.port, key.protocol)?.node_port);
        Some(ServicePort { name: Some(desired.name.clone()), port: key.port, node_port, ..port.clone() })
    });
    ports.collect()
}

/// Deletes a companion whose claim holds nothing on its balancer any more.
pub(super) fn leftover(reader: &Reader, found: &Object<Service>) -> Option<Due> {
    let meta = &found.meta;
    let claim = carried_claim(meta)?;
    let balancer = meta.annotation(BALANCER_ANNOTATION)?;
    let is_needed = reader.recorded_balancer(balancer).is_some_and(|it| it.listeners_of(&claim).next().is_some());
    let is_companion = meta.name().ends_with(&companion_suffix(&claim, balancer));
    (is_companion && !is_needed && !meta.terminating).then(|| Due::Delete(meta.clone()))
}
