//! The `LoadBalancer` Service that Berth keeps for a claim in `Delegate`, one for each balancer that it is on.

use berth_actors::model::ObjectRef;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Attachment, CLAIM_ANNOTATION, Due, LOAD_BALANCER};
use super::{carried_claim, is_changing, original_ports, traffic_policy};
use crate::api::{GENERATED_LABEL, Problem};
use crate::cluster::replacing;
use crate::cluster::{Meta, Object, PORT_CLAIMS, SERVICES, Service, ServicePort};
use crate::reconcile::sources::Reader;

const BALANCER_ANNOTATION: &str = "berth.dev/balancer";
/// What is left of a Service's 63 characters.
const MAX_STEM_CHARS: usize = 48;

pub(super) fn name(claim: &ObjectRef, balancer: &str) -> ObjectRef {
    let stem: String = claim.name().replace('.', "-").chars().take(MAX_STEM_CHARS).collect();
    let hash = hex::encode(&Sha256::digest(format!("{claim} {balancer}"))[..4]);
    SERVICES.object(claim.namespace(), &format!("berth-{stem}-{hash}"))
}

pub(super) fn due(
    reader: &Reader,
    claim: &ObjectRef,
    target: &ObjectRef,
    attachment: &Attachment,
) -> Result<Option<Due>, Problem> {
    let object = name(claim, &attachment.balancer.name);
    let existing = reader.services().get(&object);
    match existing.map(|existing| &existing.meta) {
        Some(meta) if meta.label(GENERATED_LABEL).is_none() && carried_claim(meta).is_none() => {
            return Err(Problem::new("ServiceNameTaken", format!("{object} is in the way of its companion")));
        }
        Some(meta) if meta.terminating => {
            return Err(Problem::new(crate::reconcile::status::PENDING, format!("{object} is still being deleted")));
        }
        _ if is_changing(&attachment.balancer, claim) => return Ok(None),
        _ => {}
    }
    let removal = || Ok(existing.map(|existing| Due::Delete(existing.meta.clone())));
    let Some(source) = reader.services().get(target) else { return removal() };
    let (service, old) = (source.body.as_ref().map_err(Problem::clone)?, existing.and_then(|found| found.get()));
    let ports = ports(claim, attachment, &original_ports(&source.meta, service), old);
    if ports.is_empty() {
        return removal();
    }

    let owner = match reader.claims().get(claim) {
        Some(written) => (&PORT_CLAIMS, &written.meta),
        None => (&SERVICES, &source.meta),
    };
    let mut annotations = attachment.annotations();
    annotations.insert(CLAIM_ANNOTATION.into(), claim.to_string());
    annotations.insert(BALANCER_ANNOTATION.into(), attachment.balancer.name.to_string());
    let has_metadata = |meta: &Meta| {
        annotations.iter().all(|(key, value)| meta.annotations.get(key) == Some(value))
            && meta.label(GENERATED_LABEL) == Some(claim.kind())
            && meta.owner.as_ref().is_some_and(|found| found.uid == *owner.1.uid)
    };
    let metadata = json!({
        "labels": {GENERATED_LABEL: claim.kind()}, "annotations": annotations,
        "ownerReferences": [owner.1.reference(owner.0)],
    });
    let spec_of = |kind: &str, policy: Option<&str>, ports: &[ServicePort], pods: &Service| {
        json!({
            "type": kind, "externalTrafficPolicy": policy, "ports": ports,
            "selector": pods.selector, "publishNotReadyAddresses": pods.publish_not_ready_addresses,
            "sessionAffinity": pods.session_affinity,
        })
    };
    let spec = spec_of(LOAD_BALANCER, traffic_policy(&source.meta).ok().flatten().or(Some("Local")), &ports, service);
    let Some(existing) = existing else {
        return Ok(Some(Due::Create(object, json!({"metadata": metadata, "spec": spec}))));
    };
    let old = old.map(|old| spec_of(&old.kind, old.external_traffic_policy.as_deref(), &old.ports, old));
    let is_current = old.as_ref() == Some(&spec) && has_metadata(&existing.meta);
    let patch = || json!({"metadata": metadata, "spec": replacing(old.unwrap_or_default(), spec)});
    Ok((!is_current).then(|| Due::Patch(existing.meta.clone(), patch())))
}

/// The confirmed grants that the target has a port for. Node ports are the companion's own.
fn ports(claim: &ObjectRef, attachment: &Attachment, own: &[ServicePort], old: Option<&Service>) -> Vec<ServicePort> {
    let confirmed = attachment.balancer.listeners_of(claim).filter(|(_, held)| held.grant.handle.is_some());
    let ports = confirmed.filter_map(|(key, held)| {
        let ask = &held.grant.ask;
        let mut alike = own.iter().filter(|port| port.protocol() == Ok(ask.wanted.protocol));
        let by_number = alike.clone().find(|port| port.port == ask.wanted.port);
        let port = by_number.or_else(|| alike.find(|port| port.name.as_ref() == Some(&ask.name)))?;
        let node_port = old.and_then(|old| old.port(key.port, key.protocol)?.node_port);
        Some(ServicePort { name: Some(ask.name.clone()), port: key.port, node_port, ..port.clone() })
    });
    ports.collect()
}

/// Deletes a companion whose claim holds nothing on its balancer any more.
pub(super) fn leftover(reader: &Reader, found: &Object<Service>) -> Option<Due> {
    let meta = &found.meta;
    let (claim, balancer) = (carried_claim(meta)?, meta.annotation(BALANCER_ANNOTATION)?);
    let is_needed = reader.recorded_balancer(balancer).is_some_and(|it| it.listeners_of(&claim).next().is_some());
    (name(&claim, balancer) == meta.object && !is_needed && !meta.terminating).then(|| Due::Delete(meta.clone()))
}
