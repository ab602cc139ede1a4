//! The endpoints on an Agones GameServer, and the label by which a matchmaker selects it.

use berth_actors::model::ObjectRef;
use serde_json::json;

use super::report::report_on;
use super::target;
use crate::api::{ENDPOINTS_ANNOTATION, READY_LABEL};
use crate::cluster::{ApiError, GAME_SERVERS, Meta};
use crate::doors::berth::agones;
use crate::doors::berth::desired::DesiredPortClaim;
use crate::reconcile::objects::Cache;
use crate::reconcile::reach::{Behind, Reach};
use crate::reconcile::status::{Env, Writer};

/// What a matchmaker reads on a server.
#[derive(Default)]
struct Offer {
    endpoints: Option<String>,
    takes_matches: bool,
}

pub(super) async fn write(writer: &mut Writer<'_>, pod: &ObjectRef) -> Result<(), ApiError> {
    let server = writer.env.shared.read(|reader| Some(agones::game_server_of(reader, pod)?.meta.clone()));
    let Some(server) = server else { return Ok(()) };
    // Before looking, so that a backend's confirmation in between is not missed.
    if writer.env.shared.cache.read().claims.contains_key(pod) {
        writer.follow(pod);
    }
    let Offer { endpoints, takes_matches } = offer(writer.env, pod, &server).unwrap_or_default();
    let label = takes_matches.then_some("true");
    // Any write can make an allocation start over, and a matchmaker must see both change together.
    if label != server.label(READY_LABEL) || endpoints.as_deref() != server.annotation(ENDPOINTS_ANNOTATION) {
        let metadata = json!({"labels": {READY_LABEL: label}, "annotations": {ENDPOINTS_ANNOTATION: endpoints}});
        writer.patch(&GAME_SERVERS, &server, json!({"metadata": metadata})).await?;
    }
    Ok(())
}

/// `None` if the server has no pod that claims ports.
fn offer(env: &Env, claim: &ObjectRef, server: &Meta) -> Option<Offer> {
    let read = |cache: &Cache| {
        let pod = cache.cluster.pods.get(claim).filter(|pod| agones::is_owned_by_game_server(&pod.meta))?;
        let (_, desired) = cache.claims.get(claim)?.first()?;
        Some((pod.clone(), desired.clone(), DesiredPortClaim::of(cache, claim)?))
    };
    let (pod, desired, port_claim) = read(&env.shared.cache.read())?;
    let own = Behind { pod: &pod, claim, desired: &desired }.own_ports(&env.shared.view);
    let mut report = report_on(env, claim, &port_claim);
    if own.reach == Reach::No {
        return Some(Offer { endpoints: target::annotation(server, &report), takes_matches: false });
    }
    // During a move, a new match must not begin on a port that is about to close, or that does not work yet.
    report.endpoints.retain(|endpoint| own.balancers.iter().any(|balancer| *balancer.name == endpoint.balancer));
    // What is offered stays as it is until something else can be.
    report.endpoints.iter_mut().for_each(|endpoint| endpoint.leaving = false);
    let endpoints = (!report.endpoints.is_empty()).then(|| json!(report.endpoints).to_string());

    // After a recovery the driver hears of every backend again, which is no reason to stop matchmaking.
    let was_offered =
        server.label(READY_LABEL).is_some() && endpoints.as_deref() == server.annotation(ENDPOINTS_ANNOTATION);
    let is_reached = endpoints.is_some() && (own.reach == Reach::Yes || was_offered);
    Some(Offer { endpoints, takes_matches: is_reached && !pod.meta.terminating })
}
