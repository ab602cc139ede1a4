//! A `ClbIngress`'s status: `Normal` or `Abnormal`, and why.

use std::time::Duration;

use berth_actors::Desired;
use berth_actors::model::ObjectRef;
use berth_actors::runtime::now;
use serde_json::json;

use super::api::{ALL, INGRESSES, Status, labelled_pool, spec_of};
use super::claim::{self, Intent};
use super::{Args, TABLES};
use crate::api::{Condition, Problem, format_time};
use crate::cluster::ApiError;
use crate::reconcile::report::Report;
use crate::reconcile::status::{ClusterEvent, PENDING, Task, Writer};

/// Work that ends sooner than this is never shown, since the only word for it is `Abnormal`.
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn write(args: &Args, writer: &mut Writer<'_>, claim: &ObjectRef) -> Result<(), ApiError> {
    let (env, object) = (writer.env, claim.object());
    if object != *claim {
        env.queue.add(Task::Claim, &object);
        return Ok(());
    }
    let found = env.shared.read(|reader| {
        let ingress = reader.part(&TABLES).ingresses.get(&object)?;
        Some((ingress.clone(), claim::intents(args, reader, ingress)?))
    });
    let Some((ingress, intents)) = found else { return Ok(()) };
    let is_everywhere = labelled_pool(&ingress.meta).as_deref() == Some(ALL);

    let (mut faults, mut remarks) = (Vec::new(), Vec::new());
    for Intent { claim, pool, request } in &intents {
        let report = Report::of(&env.shared.view, claim, request.as_deref().map(|request| (&**pool, request)));
        // The status has no endpoints that a reader could be late for, so a move need not wait.
        env.engine.set_desired(vec![Desired::Announced(claim.clone(), report.serving_balancers())]);
        for mut condition in
            report.ready.err().map(|problem| problem.condition("Ready")).into_iter().chain(report.warnings)
        {
            if is_everywhere && request.is_ok() {
                condition.message = format!("pool {pool}: {}", condition.message);
            }
            if condition.kind == "SettingsEnforced" { &mut remarks } else { &mut faults }.push(condition);
        }
    }
    if intents.is_empty() && !spec_of(&ingress).is_ok_and(|spec| spec.rules().next().is_none()) {
        let message = format!("no pool with one balancer admits namespace {}", object.namespace());
        faults.push(Problem::new("UnknownPool", message).condition("Ready"));
    }
    faults.sort_by_key(|fault| fault.reason == PENDING);
    if faults.first().is_some_and(|fault| fault.reason == PENDING) && !writer.has_lasted(PENDING.into(), PATIENCE) {
        return Ok(());
    }

    let told: Option<&Condition> = faults.first().or(remarks.first());
    let status = Status {
        status: if faults.is_empty() { "Normal" } else { "Abnormal" }.to_owned(),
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
        None => writer.forget_situation(),
    }
    let mut patch = json!({"status": status});
    patch["status"]["lastUpdateTime"] = format_time(now() / 1000 * 1000).into();
    // A dry run would list this as a change to the object.
    if env.dry_run.is_none() {
        writer.patch(&INGRESSES, &ingress.meta, patch).await?;
    }
    Ok(())
}
