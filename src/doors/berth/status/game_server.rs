//! The endpoints on an Agones GameServer, and the label by which a matchmaker selects it.

use berth_actors::model::ObjectRef;
use serde_json::json;

use super::report::report_on;
use super::target;
use crate::api::{ENDPOINTS_ANNOTATION, READY_LABEL};
use crate::cluster::{ApiError, GAME_SERVERS};
use crate::doors::berth::agones;
use crate::doors::berth::desired::DesiredPortClaim;
use crate::reconcile::objects::{Cache, Reader};
use crate::reconcile::report::Report;
use crate::reconcile::status::Writer;

pub(super) async fn write(writer: &mut Writer<'_>, pod: &ObjectRef) -> Result<(), ApiError> {
    let read = |cache: &Cache, reader: &Reader| {
        let server = agones::game_server_of(reader, pod)?.meta.clone();
        let own_pod = reader.pods().get(pod).filter(|pod| agones::is_owned_by_game_server(&pod.meta));
        let is_running = own_pod.is_some_and(|pod| !pod.meta.terminating);
        let desired = if own_pod.is_some() { DesiredPortClaim::of(cache, pod) } else { None };
        Some((server, is_running, desired))
    };
    let Some((server, is_running, desired)) = writer.env.shared.read_cache(read) else { return Ok(()) };
    let report = desired.map(|desired| report_on(writer.env, pod, &desired));
    let endpoints = report.as_ref().and_then(|report| target::annotation(&server, report));
    let old_label = server.label(READY_LABEL);
    let takes_matches = |report: &Report| {
        let is_ready = report.ready.is_ok() || report.is_pending() && old_label.is_some();
        is_ready && !report.balancers.iter().any(|balancer| balancer.controls.drain)
    };
    let label = (is_running && endpoints.is_some() && report.as_ref().is_some_and(takes_matches)).then_some("true");
    // Any write can make an allocation start over, and a matchmaker must see both change together.
    if (label, endpoints.as_deref()) != (old_label, server.annotation(ENDPOINTS_ANNOTATION)) {
        let metadata = json!({"labels": {READY_LABEL: label}, "annotations": {ENDPOINTS_ANNOTATION: endpoints}});
        writer.patch(&GAME_SERVERS, &server, json!({"metadata": metadata})).await?;
    }
    Ok(())
}
