//! The endpoints on an annotated or selected Service or Pod.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use berth_actors::model::ObjectRef;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, PortStatus};
use serde_json::json;

use super::plain_values;
use crate::api::{self, Endpoint};
use crate::cluster::{ApiError, Labels, Meta, PODS, Resource, SERVICES, ServicePort, Verb};
use crate::doors::berth::claim;
use crate::reconcile::objects::Reader;
use crate::reconcile::report::Report;
use crate::reconcile::status::{ClusterEvent, Env, Writer};

const FIRST_WITH_IP_MODE: u32 = 30;
const NO_IP_MODE: &str = "before Kubernetes 1.30, kube-proxy would take over a shared IP in status.loadBalancer, \
    so the address is only in the annotation berth.dev/endpoints and in the PortClaim";
const CONTESTED: &str = "something keeps undoing the annotation berth.dev/endpoints, so Berth now writes it back \
    less and less often; the ports are served, and the PortClaim shows them";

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

/// All that shows a Service or Pod its ports. They change in one write, so a container never sees only some.
fn annotations(meta: &Meta, report: &Report) -> Labels {
    let Some(list) = annotation(meta, report) else { return Labels::new() };
    let mut all = if meta.object.kind() == PODS.id { plain_values::of(&report.endpoints) } else { Labels::new() };
    all.insert(api::ENDPOINTS_ANNOTATION.to_owned(), list);
    all
}

/// `report` is `None` if it claims nothing.
pub(super) async fn write(
    writer: &mut Writer<'_>,
    target: &ObjectRef,
    report: Option<&Report>,
) -> Result<(), ApiError> {
    let shared = &writer.env.shared;
    let read = |reader: &Reader| {
        let service = if claim::has_class(reader, target) { reader.services().get(target).cloned() } else { None };
        Some((meta_of(reader, target)?, service))
    };
    let Some(((resource, meta), classed)) = shared.read(read) else {
        writer.env.memory.contests.forget(target);
        return Ok(());
    };
    let wanted = report.map(|report| annotations(&meta, report)).unwrap_or_default();
    let Some(version) = annotate(writer, resource, &meta, &wanted).await? else { return Ok(()) };

    let Some(service) = classed.as_ref().and_then(|service| service.get()) else { return Ok(()) };
    let endpoints = match report {
        Some(report) if !wanted.is_empty() => &report.endpoints[..],
        _ => &[],
    };
    // Its other ports may be another tenant's at that address.
    let is_served = |port: &ServicePort| {
        endpoints.iter().any(|it| it.port == port.port && it.protocol == port.protocol.as_deref().unwrap_or("TCP"))
    };
    let lacks_some = report.is_some_and(|report| !report.is_pending()) && !service.ports.iter().all(is_served);
    publish(writer, &Meta { version, ..(*meta).clone() }, ingress_of(endpoints, lacks_some), &service.ingress).await
}

/// Returns the object's version, or `None` if it is gone.
async fn annotate(
    writer: &mut Writer<'_>,
    resource: &'static Resource,
    meta: &Meta,
    wanted: &Labels,
) -> Result<Option<u64>, ApiError> {
    let contests = &writer.env.memory.contests;
    let shown = || meta.annotations.iter().filter(|(key, _)| api::shows_endpoints(key));
    if shown().eq(wanted) {
        return Ok(Some(meta.version));
    }
    let written = format!("{} {wanted:?}", meta.uid);
    if let Some(wait) = contests.wait_before(&meta.object, &written) {
        writer.run_again_after(wait);
        return Ok(Some(meta.version));
    }
    let keys = shown().map(|(key, _)| key).chain(wanted.keys());
    let changes: BTreeMap<_, _> = keys.map(|key| (key, wanted.get(key))).collect();
    let patch = json!({"metadata": {"annotations": changes}});
    let version = writer.patch(resource, meta, patch).await?;
    let was_contested = contests.is_contested(&meta.object);
    contests.note_write(&meta.object, &written);
    if contests.is_contested(&meta.object) && !was_contested {
        writer.event(resource, meta, ClusterEvent::warning("AnnotationContested", CONTESTED)).await;
    }
    Ok(version)
}

async fn publish(
    writer: &mut Writer<'_>,
    meta: &Meta,
    mut ingress: Vec<LoadBalancerIngress>,
    old: &[LoadBalancerIngress],
) -> Result<(), ApiError> {
    if ingress.iter().any(|place| place.ip.is_some()) && !keeps_ip_mode(writer.env).await? {
        ingress.retain(|place| place.ip.is_none());
        if writer.is_first(format!("no ipMode for {}", meta.uid)) {
            writer.event(&SERVICES, meta, ClusterEvent::warning("AddressNotPublished", NO_IP_MODE)).await;
        }
    }
    if ingress == old {
        return Ok(());
    }
    writer.patch_status(Verb::MergePatch, &SERVICES, meta, json!({"loadBalancer": {"ingress": ingress}})).await?;
    if let Some(ports) = public_ports(&ingress).filter(|ports| Some(*ports) != public_ports(old)) {
        let numbers: Vec<_> = ports.iter().map(|port| format!("{}/{}", port.port, port.protocol)).collect();
        let message = format!(
            "its public ports differ from its own, so clients must use {}; the annotation {} says which is which",
            numbers.join(", "),
            api::ENDPOINTS_ANNOTATION
        );
        writer.event(&SERVICES, meta, ClusterEvent::warning("PublicPortsDiffer", &message)).await;
    }
    Ok(())
}

fn public_ports(ingress: &[LoadBalancerIngress]) -> Option<&Vec<PortStatus>> {
    ingress.first()?.ports.as_ref()
}

/// An entry for each address. It lists the public numbers unless they are just the Service's own.
fn ingress_of(endpoints: &[Endpoint], lacks_some: bool) -> Vec<LoadBalancerIngress> {
    let public =
        |it: &Endpoint| PortStatus { port: it.external_port.into(), protocol: it.protocol.clone(), error: None };
    let mut entries = Vec::new();
    for together in endpoints.chunk_by(|a, b| a.address == b.address).filter(|it| !it[0].address.is_empty()) {
        let is_any_shifted = together.iter().any(|endpoint| endpoint.external_port != endpoint.port);
        let ports = (is_any_shifted || lacks_some).then(|| together.iter().map(public).collect());
        entries.push(LoadBalancerIngress { ports, ..ingress(&together[0].address) });
    }
    entries
}

/// Only a yes is remembered, since the cluster may be upgraded.
async fn keeps_ip_mode(env: &Env) -> Result<bool, ApiError> {
    let known = &env.memory.keeps_ip_mode;
    if !known.load(Ordering::Relaxed) {
        known.store(env.kube.minor_version().await? >= FIRST_WITH_IP_MODE, Ordering::Relaxed);
    }
    Ok(known.load(Ordering::Relaxed))
}

/// Without `Proxy`, kube-proxy would take traffic for the shared address on this Service's ports.
fn ingress(address: &str) -> LoadBalancerIngress {
    let none = LoadBalancerIngress::default();
    if address.parse::<IpAddr>().is_ok() {
        LoadBalancerIngress { ip: Some(address.to_owned()), ip_mode: Some("Proxy".into()), ..none }
    } else {
        LoadBalancerIngress { hostname: Some(address.to_owned()), ..none }
    }
}
