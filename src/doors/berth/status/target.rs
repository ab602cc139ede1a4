//! The endpoints on an annotated or selected Service or Pod.

use std::net::IpAddr;
use std::sync::Arc;

use berth_actors::model::ObjectRef;
use k8s_openapi::api::core::v1::LoadBalancerIngress;
use serde_json::json;

use crate::api;
use crate::cluster::{ApiError, Meta, PODS, Resource, SERVICES, Verb};
use crate::doors::berth::claim;
use crate::reconcile::report::Report;
use crate::reconcile::sources::Reader;
use crate::reconcile::status::Writer;

pub(super) fn meta_of(reader: &Reader, target: &ObjectRef) -> Option<(&'static Resource, Arc<Meta>)> {
    let service = reader.services().get(target).map(|service| (&SERVICES, service.meta.clone()));
    service.or_else(|| reader.pods().get(target).map(|pod| (&PODS, pod.meta.clone())))
}

/// It first appears once the claim is Ready, and from then on follows what is served.
pub(super) fn annotation(meta: &Meta, report: &Report) -> Option<String> {
    let old = meta.annotation(api::ENDPOINTS_ANNOTATION);
    let is_shown = !report.endpoints.is_empty() && (old.is_some() || report.ready.is_ok());
    is_shown.then(|| json!(report.endpoints).to_string())
}

pub(super) async fn write(writer: &mut Writer<'_>, target: &ObjectRef) -> Result<(), ApiError> {
    let shared = &writer.env.shared;
    let read = |reader: &Reader| {
        let service = reader.services().get(target).cloned().filter(|_| claim::has_class(reader, target));
        Some((meta_of(reader, target)?, claim::intent(reader, target), service))
    };
    let Some(((resource, meta), intent, classed)) = shared.read(read) else { return Ok(()) };
    let report = intent.map(|intent| intent.report(writer.env, target));
    let mut meta = (*meta).clone();

    let wanted = report.as_ref().and_then(|report| annotation(&meta, report));
    if wanted.as_deref() != meta.annotation(api::ENDPOINTS_ANNOTATION) {
        let patch = json!({"metadata": {"annotations": {api::ENDPOINTS_ANNOTATION: wanted}}});
        let Some(version) = writer.patch(resource, &meta, patch).await? else { return Ok(()) };
        meta.version = version;
    }

    let Some(old) = classed.as_ref().and_then(|service| service.get()).map(|service| &service.ingress) else {
        return Ok(());
    };
    let mut addresses: Vec<_> =
        report.iter().filter(|_| wanted.is_some()).flat_map(|r| &r.endpoints).map(|e| &e.address).collect();
    addresses.dedup();
    let ingress: Vec<_> =
        addresses.into_iter().filter(|address| !address.is_empty()).map(|address| ingress(address)).collect();
    // An older API server drops ipMode, so it is not compared.
    let places = |list: &[LoadBalancerIngress]| {
        list.iter().map(|found| (found.ip.clone(), found.hostname.clone())).collect::<Vec<_>>()
    };
    if places(&ingress) != places(old) {
        writer.patch_status(Verb::MergePatch, &SERVICES, &meta, json!({"loadBalancer": {"ingress": ingress}})).await?;
    }
    Ok(())
}

/// Without `Proxy`, kube-proxy would take traffic for the shared address on this Service's ports.
fn ingress(address: &str) -> LoadBalancerIngress {
    let (address, none) = (Some(address.to_owned()), LoadBalancerIngress::default());
    match address.as_deref().is_some_and(|address| address.parse::<IpAddr>().is_ok()) {
        true => LoadBalancerIngress { ip: address, ip_mode: Some("Proxy".into()), ..none },
        false => LoadBalancerIngress { hostname: address, ..none },
    }
}
