//! A claim's `PortClaim`: the status of one that a user wrote, or the whole of one that Berth keeps.

use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::ObjectRef;
use serde_json::{Value, json};

use super::backends::{self, BACKENDS_AVAILABLE};
use super::report::report_on;
use super::{advice, ignored, old_ports, own_balancer, target};
use crate::api::{self, Condition, PortClaimStatus};
use crate::cluster::{ApiError, Meta, Object, PODS, PORT_CLAIMS, PortClaim, Resource, STATEFUL_SETS, replacing};
use crate::doors::berth::desired::DesiredPortClaim;
use crate::doors::berth::{claim, names};
use crate::doors::pool::missing_agents::{self, AGENT_AVAILABLE};
use crate::reconcile::objects::{Cache, Reader};
use crate::reconcile::refusals::WRITE_REFUSED;
use crate::reconcile::report::{BACKENDS_REGISTERED, MOVED, Report};
use crate::reconcile::status::{ClusterEvent, PENDING, Task, Writer};

/// Work that ends sooner than this is never shown as pending, which saves a write for most claims.
const PATIENCE: Duration = Duration::from_secs(5);

/// Each kind has its own watch, so a claim can arrive before a pool, namespace or target that was made first.
const ARRIVAL: Duration = Duration::from_secs(3);
const AWAITS_ARRIVAL: [&str; 3] = ["UnknownPool", "NamespaceNotAllowed", "TargetNotFound"];

/// A pod that is ready within this turns `NoPodsMatch` into nothing, without a write for `NoReadyPods`.
const POD_START: Duration = Duration::from_secs(3);

/// external-dns reads once a minute.
const NAME_PATIENCE: Duration = Duration::from_mins(3);

struct Found {
    desired: Option<Arc<DesiredPortClaim>>,
    claim: Option<Arc<Object<PortClaim>>>,
    target: Option<(&'static Resource, Arc<Meta>)>,
    /// Whose deletion takes a generated claim with it, should Berth be gone.
    owner: Option<(&'static Resource, Arc<Meta>)>,
}

fn find(cache: &Cache, reader: &Reader, subject: &ObjectRef) -> Found {
    let is_written = subject.kind() == PORT_CLAIMS.id;
    let object = if is_written { subject.clone() } else { claim::generated_claim(subject) };
    let target = target::meta_of(reader, subject);
    let set = if subject.kind() == PODS.id { claim::stateful_set_of(reader, subject) } else { None };
    let owner = set.map(|set| (&STATEFUL_SETS, set.meta.clone())).or(target.clone());
    Found { desired: DesiredPortClaim::of(cache, subject), claim: reader.claims().get(&object).cloned(), target, owner }
}

pub(super) async fn write(writer: &mut Writer<'_>, subject: &ObjectRef) -> Result<(), ApiError> {
    let found = writer.env.shared.read_cache(|cache, reader| find(cache, reader, subject));
    let Some(desired) = &found.desired else {
        // Reading nothing ends what its last run followed.
        writer.read_and_follow(|_, _| ());
        return match found.claim.filter(|claim| is_kept_for(claim, subject) && !claim.meta.terminating) {
            Some(leftover) => writer.delete(&PORT_CLAIMS, &leftover.meta).await,
            None => Ok(()),
        };
    };
    let mut report = report_on(writer.env, subject, desired);
    add_cluster_problems(writer, subject, desired, &mut report);
    if (report.is_pending() || report.is_registering()) && !writer.has_lasted("pending".into(), PATIENCE) {
        return Ok(());
    }
    // A dry run would end before the wait does.
    if may_be_early(&found, &report) && writer.env.dry_run.is_none() && !writer.has_lasted("early".into(), ARRIVAL) {
        return Ok(());
    }
    let status = found.claim.as_ref().and_then(|claim| claim.get()?.status.as_ref());
    let looks_well = status.is_some_and(|status| missing_agents::looks_well(&status.conditions, "Ready"));
    if missing_agents::may_yet_start(writer, std::slice::from_ref(&report), looks_well) {
        return Ok(());
    }
    // A first `PortClaim` for a working port only repeats the annotation, and takes twice the writes.
    if found.claim.is_none() && report.ready.is_ok() && writer.yields_to_burst() {
        return Ok(());
    }

    let lag = names::lag(&writer.env.shared, &report);
    if let Some(problem) = &lag
        && writer.has_lasted(problem.reason.into(), NAME_PATIENCE)
    {
        report.warnings.push(problem.condition(MOVED));
    }

    let written = write_claim(writer, subject, desired, &found, &report).await;
    let refusal = writer.env.shared.refusals.of(Task::Claim, subject).filter(|_| written.is_err());
    if let (Some(refusal), Some((resource, target))) = (&refusal, &found.target)
        && writer.is_first(WRITE_REFUSED.into())
    {
        writer.event(resource, target, ClusterEvent::warning(refusal.reason, &refusal.message)).await;
    }

    // One place where the owner can read its new ports is enough, or a tenant's quota could hold up a drain.
    let is_on_target = found
        .target
        .as_ref()
        .map(|(_, meta)| target::annotation(meta, &report).as_deref() == meta.annotation(api::ENDPOINTS_ANNOTATION));
    let stays_off_target = writer.env.memory.contests.is_contested(subject)
        || writer.env.shared.refusals.of(Task::Target, subject).is_some();
    let is_told = match is_on_target {
        Some(true) => written.is_ok() || refusal.is_some(),
        Some(false) => written.is_ok() && stays_off_target,
        None => written.is_ok(),
    };
    if is_told && lag.is_none() {
        old_ports::announce(writer, desired, &report);
    }
    written
}

async fn write_claim(
    writer: &mut Writer<'_>,
    subject: &ObjectRef,
    desired: &DesiredPortClaim,
    found: &Found,
    report: &Report,
) -> Result<(), ApiError> {
    let meta = match &found.claim {
        Some(claim) if subject.kind() == PORT_CLAIMS.id => Some((*claim.meta).clone()),
        Some(claim) if !is_kept_for(claim, subject) => {
            warn_of_taken_name(writer, found, &claim.meta).await;
            None
        }
        claim => keep_generated(writer, subject, desired, claim.as_deref(), found).await?,
    };
    match meta {
        Some(meta) => write_status(writer, found, report, &meta).await,
        None => Ok(()),
    }
}

fn is_kept_for(claim: &Object<PortClaim>, subject: &ObjectRef) -> bool {
    claim::generated_for(claim).as_ref() == Some(subject)
}

/// Writes the status of the `PortClaim` that `meta` belongs to, and an Event for each new problem.
async fn write_status(writer: &mut Writer<'_>, found: &Found, report: &Report, meta: &Meta) -> Result<(), ApiError> {
    let old = found.claim.as_ref().and_then(|claim| claim.get()?.status.clone()).unwrap_or_default();
    let status = status(report, &old, meta);
    if status == old || is_pod_starting(writer, report, &status, &old) {
        return Ok(());
    }
    if writer.put_status(&PORT_CLAIMS, meta, &status).await?.is_none() {
        return Ok(());
    }
    // Every Service lacks backends before its pods start, and a missing agent would be an Event on every claim.
    let is_news = |condition: &Condition| ![BACKENDS_AVAILABLE, AGENT_AVAILABLE].contains(&condition.kind.as_str());
    let news: Vec<_> = status.conditions.into_iter().filter(is_news).collect();
    writer.warn_of(&PORT_CLAIMS, meta, &news, &old.conditions).await;
    if let Some((resource, target)) = &found.target {
        writer.warn_of(resource, target, &news, &old.conditions).await;
    }
    Ok(())
}

/// Adds to what the log says of a claim what only the cluster shows.
fn add_cluster_problems(writer: &Writer<'_>, subject: &ObjectRef, desired: &DesiredPortClaim, report: &mut Report) {
    writer.read_and_follow(|cache, reader| {
        if let Err(problem) = &mut report.ready {
            advice::name_usable_pools(problem, reader, subject.namespace(), &desired.pool);
        }
        let dead_end = backends::condition(cache, reader, subject, &desired.target, report);
        report.warnings.extend(dead_end);
        if report.ready.is_ok() && report.warnings.is_empty() && backends::awaits_first_backend(cache, subject, report)
        {
            let message = "the driver has yet to register a backend";
            report.warnings.push(Condition::new(BACKENDS_REGISTERED, false, PENDING, message));
        }
        missing_agents::add_to(report, cache, reader, subject);
        ignored::add_to(report, reader, subject, desired);
        report.warnings.extend(own_balancer::condition(&cache.cluster, desired, report));
    });
}

/// Whether a claim that has no status yet lacks an object that may be on its way.
fn may_be_early(found: &Found, report: &Report) -> bool {
    let has_status = found.claim.as_ref().and_then(|claim| claim.get()).is_some_and(|claim| claim.status.is_some());
    !has_status && report.ready.as_ref().is_err_and(|problem| AWAITS_ARRIVAL.contains(&problem.reason))
}

/// Whether nothing is new but the cause of a port's having no backends, and that only just.
fn is_pod_starting(writer: &mut Writer<'_>, report: &Report, new: &PortClaimStatus, old: &PortClaimStatus) -> bool {
    let without_cause = |status: &PortClaimStatus| {
        let mut status = status.clone();
        let dead_end = status.conditions.iter_mut().find(|condition| condition.kind == BACKENDS_AVAILABLE)?;
        dead_end.reason.clear();
        dead_end.message.clear();
        Some(status)
    };
    // A job can time one thing only, and a move or pending work comes first.
    let can_wait = report.ready.is_ok() && report.balancers.len() == 1;
    can_wait
        && without_cause(new).is_some_and(|new| Some(new) == without_cause(old))
        && !writer.has_lasted(BACKENDS_AVAILABLE.into(), POD_START)
}

async fn warn_of_taken_name(writer: &mut Writer<'_>, found: &Found, taken: &Meta) {
    let Some((resource, target)) = &found.target else { return };
    if writer.is_first(format!("taken by {}", taken.uid)) {
        let message = format!("its ports are not shown in a PortClaim, since a user wrote one named {}", taken.name());
        writer.event(resource, target, ClusterEvent::warning("ClaimNameTaken", &message)).await;
    }
}

async fn keep_generated(
    writer: &mut Writer<'_>,
    subject: &ObjectRef,
    desired: &DesiredPortClaim,
    existing: Option<&Object<PortClaim>>,
    found: &Found,
) -> Result<Option<Meta>, ApiError> {
    let Some((resource, owner)) = &found.owner else { return Ok(None) };
    let metadata =
        json!({"labels": {api::GENERATED_LABEL: subject.kind()}, "ownerReferences": [owner.reference(resource)]});
    let spec = desired.generated_spec();
    let Some(existing) = existing else {
        return writer
            .create(&PORT_CLAIMS, &claim::generated_claim(subject), json!({"metadata": metadata, "spec": spec}))
            .await;
    };
    let meta = &existing.meta;
    let is_owned = meta.owner.as_ref().is_some_and(|found| found.uid == *owner.uid);
    let has_spec = existing.get().is_some_and(|found| found.spec == spec);
    if is_owned && has_spec {
        return Ok(Some((**meta).clone()));
    }
    if existing.get().is_some_and(|found| is_edited(meta, found)) && !has_spec {
        let message = format!(
            "Berth keeps this PortClaim for {subject}, and has undone an edit of its spec; set the annotations of \
             {subject} instead, such as {} for who may connect, or write a PortClaim of your own",
            api::SOURCE_RANGES_ANNOTATION
        );
        writer.event(&PORT_CLAIMS, meta, ClusterEvent::warning("EditReverted", &message)).await;
    }
    let spec = replacing(existing.get().map_or(Value::Null, |found| json!(found.spec)), json!(spec));
    let version = writer.patch(&PORT_CLAIMS, meta, json!({"metadata": metadata, "spec": spec})).await?;
    let generation = meta.generation.map(|generation| generation + i64::from(!has_spec));
    Ok(version.map(|version| Meta { version, generation, ..(**meta).clone() }))
}

/// Whether someone else has changed the spec since Berth wrote the status.
fn is_edited(meta: &Meta, claim: &PortClaim) -> bool {
    let ready = claim.status.as_ref().and_then(|status| Condition::find(&status.conditions, "Ready"));
    meta.manager.is_some() && ready.and_then(|ready| ready.observed_generation) < meta.generation
}

fn status(report: &Report, old: &PortClaimStatus, meta: &Meta) -> PortClaimStatus {
    let ready = match &report.ready {
        Ok(()) if report.is_moving() => Condition::new("Ready", true, "Moving", "it is moving to another balancer"),
        Ok(()) => Condition::new("Ready", true, "Serving", ""),
        Err(problem) => problem.condition("Ready"),
    };
    let first = report.endpoints.iter().take_while(|endpoint| endpoint.balancer == report.endpoints[0].balancer);
    let mut ports: Vec<_> =
        first.map(|found| format!("{}:{}/{}", found.external_port, found.port, found.protocol)).collect();
    if ports.len() > 5 {
        let more = ports.len() - 4;
        ports.splice(4.., [format!("+{more}")]);
    }
    let conditions = [ready].into_iter().chain(report.warnings.clone()).collect();
    let conditions = Condition::follow(conditions, &old.conditions, meta.generation);
    PortClaimStatus { endpoints: report.endpoints.clone(), ports: ports.join(","), conditions }
}
