//! A `ClbIngress`'s status: `Normal` or `Abnormal`, and why.

use std::time::Duration;

use berth_actors::model::{KnownProblem, ObjectRef, Severity};
use berth_actors::runtime::now;
use serde_json::json;

use super::api::{ALL, INGRESSES, Status, labelled_pool, spec_of};
use super::claim::{self, IngressClaim};
use super::flags::Args;
use super::shortfalls;
use super::tables::TABLES;
use crate::api::{Condition, Problem, format_time};
use crate::cluster::{ApiError, Cluster};
use crate::doors::pool::missing_agents;
use crate::reconcile::moves;
use crate::reconcile::report::{Report, SETTINGS_ENFORCED};
use crate::reconcile::status::{ClusterEvent, Env, PENDING, Task, Writer};

/// Work that ends sooner than this is never shown, since the only word for it is `Abnormal`.
const PATIENCE: Duration = Duration::from_secs(30);

const NORMAL: &str = "Normal";
const ABNORMAL: &str = "Abnormal";

pub fn live_problems(cluster: &Cluster) -> Vec<KnownProblem> {
    let mut problems = Vec::new();
    for ingress in cluster.part(&TABLES).ingresses.iter() {
        let Some(status) = ingress.get().map(|body| &body.status).filter(|it| !it.message.is_empty()) else { continue };
        let is_abnormal = status.status == ABNORMAL;
        problems.push(KnownProblem {
            object: Some(ingress.meta.object.clone()),
            aspect: "Ready".into(),
            reason: if is_abnormal { ABNORMAL } else { "NotEnforced" }.into(),
            message: status.message.clone(),
            severity: if is_abnormal { Severity::Failing } else { Severity::Warning },
            ..KnownProblem::default()
        });
    }
    problems
}

pub async fn write(args: &Args, writer: &mut Writer<'_>, claim: &ObjectRef) -> Result<(), ApiError> {
    let env = writer.env;
    let object = claim.object();
    if object != *claim {
        env.queue.add(Task::Claim, &object);
        return Ok(());
    }
    let found = writer.read_and_follow(|cache, reader| {
        let ingress = reader.part(&TABLES).ingresses.get(&object)?;
        let claims = claim::claims_of(args, reader, ingress)?;
        let shortfalls: Vec<_> = claims.iter().flat_map(|claim| shortfalls::of(reader, ingress, claim)).collect();
        let mut reports: Vec<_> = claims.iter().map(|claim| report_on(env, claim)).collect();
        reports.iter_mut().for_each(|report| missing_agents::add_to(report, cache, reader, &object));
        Some((ingress.clone(), claims, reports, shortfalls))
    });
    let Some((ingress, claims, reports, shortfalls)) = found else { return Ok(()) };
    let is_everywhere = labelled_pool(&ingress.meta).as_deref() == Some(ALL);

    moves::announce(writer, &reports);
    let looks_well = ingress.get().is_some_and(|ingress| ingress.status.status == NORMAL);
    if missing_agents::may_yet_start(writer, &reports, looks_well) {
        return Ok(());
    }
    let conditions = claims.iter().zip(reports).flat_map(|(claim, report)| failing(claim, report, is_everywhere));
    let conditions = conditions.chain(shortfalls);
    let (warnings, mut problems): (Vec<_>, Vec<_>) = conditions.partition(|it| it.kind == SETTINGS_ENFORCED);
    if claims.is_empty() && !spec_of(&ingress).is_ok_and(|spec| spec.rules().next().is_none()) {
        let message = format!("no pool with one balancer admits namespace {}", object.namespace());
        problems.push(Problem::new("UnknownPool", message).condition("Ready"));
    }
    problems.sort_by_key(|problem| problem.reason == PENDING);
    let is_pending = problems.first().is_some_and(|problem| problem.reason == PENDING);
    if is_pending && !writer.has_lasted(PENDING.into(), PATIENCE) {
        return Ok(());
    }

    let told: Option<&Condition> = problems.first().or(warnings.last());
    let status = Status {
        status: if problems.is_empty() { NORMAL } else { ABNORMAL }.to_owned(),
        message: told.map(|condition| condition.message.clone()).unwrap_or_default(),
    };
    if ingress.get().is_none_or(|ingress| ingress.status == status) {
        return Ok(());
    }
    // The Event goes first, since the API server takes seconds to patch an object with thousands of rules.
    match told.filter(|told| told.reason != PENDING) {
        Some(told) if writer.is_first(told.message.clone()) => {
            writer.event(&INGRESSES, &ingress.meta, ClusterEvent::warning(&told.reason, &told.message)).await;
        }
        Some(_) => {}
        None => writer.forget_told(),
    }
    let mut patch = json!({"status": status});
    patch["status"]["lastUpdateTime"] = format_time(now() / 1000 * 1000).into();
    // A dry run would list this as a change to the object.
    if env.dry_run.is_none() {
        writer.patch(&INGRESSES, &ingress.meta, patch).await?;
    }
    Ok(())
}

fn report_on(env: &Env, IngressClaim { claim, pool, request }: &IngressClaim) -> Report {
    Report::of(&env.shared, claim, request.as_deref().map(|request| (&**pool, request)))
}

/// The claim's conditions that are False. `is_everywhere` makes each name its pool.
fn failing(IngressClaim { pool, request, .. }: &IngressClaim, report: Report, is_everywhere: bool) -> Vec<Condition> {
    let mut conditions = Vec::from_iter(report.ready.err().map(|problem| problem.condition("Ready")));
    conditions.extend(report.warnings);
    if is_everywhere && request.is_ok() {
        for condition in &mut conditions {
            condition.message = format!("pool {pool}: {}", condition.message);
        }
    }
    conditions
}
