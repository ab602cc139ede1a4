//! The finalizer and status of a LoadBalancer or a Bind, and the status of a driver.

use std::sync::Arc;

use berth_actors::model::balancer::FailureKind;
use berth_actors::model::{Balancer, ObjectRef};
use berth_actors::runtime::now;
use serde::Serialize;

use super::{setback, success, tell};
use crate::api::{Condition, Problem, format_time};
use crate::cluster::{ApiError, Meta, Resource};
use crate::doors::lbcf::Metrics;
use crate::doors::lbcf::objects::{BindStatus, BoundStatus, Status, holds};
use crate::doors::lbcf::source::{balancer_problem, driver_problem, plan};
use crate::doors::lbcf::{BINDS, Lbcf, hooks, names, rules};
use crate::reconcile::status::{Env, Writer};

const IMMUTABLE: &str = "the driver and lbSpec cannot change, so the earlier ones stay in use";

pub async fn put<S: Serialize + PartialEq>(
    writer: &mut Writer<'_>,
    resource: &'static Resource,
    meta: &Meta,
    new: &S,
    old: &S,
) -> Result<(), ApiError> {
    let metrics = &Metrics::of(writer.env);
    if new != old {
        metrics.time(resource.kind, "UpdateStatus", writer.put_status(resource, meta, new)).await?;
    }
    Ok(())
}

/// Makes an Event of a problem, once.
pub fn report(door: &Lbcf, writer: &mut Writer<'_>, object: &ObjectRef, problem: Option<&Problem>) {
    if let Some(problem) = problem.filter(|problem| writer.is_first(problem.message.clone())) {
        tell(door, &writer.env.queue, object, problem.reason, problem.message.clone());
    }
}

fn recorded(env: &Env, name: &str, meta: &Meta) -> Option<Arc<Balancer>> {
    env.shared.view.balancer(name).filter(|state| state.record_id().is_some_and(|id| id.starts_with(&*meta.uid)))
}

/// Keeps the finalizer on until every balancer is gone. `None` means that there is no more to write.
async fn hold(
    door: &Lbcf,
    writer: &mut Writer<'_>,
    resource: &'static Resource,
    meta: &Meta,
    is_made: bool,
) -> Result<Option<Meta>, ApiError> {
    let env = writer.env;
    let wished = door.memory.wished.lock().get(&meta.object).filter(|(uid, _)| *uid == meta.uid).cloned();
    let is_gone = |name: &str| recorded(env, name, meta).is_some_and(|state| state.gone);
    let is_clear = match wished {
        Some((_, specs)) => specs.keys().all(|name| is_gone(name)),
        // It could never be used since the start, so only the log and its status can tell.
        None => {
            let mut all = env.shared.view.balancers();
            all.retain(|state| state.record_id().is_some_and(|id| id.starts_with(&*meta.uid)));
            if all.is_empty() { !is_made } else { all.iter().all(|state| state.gone) }
        }
    };
    // As under LBCF, a user takes it off to keep the balancers when the object is deleted.
    if !is_clear && !meta.terminating && !meta.has_finalizer(&door.balancer_finalizer()) {
        return Ok(Some(meta.clone()));
    }
    let is_wanted = !(meta.terminating && is_clear);
    Ok(writer.set_finalizer(resource, meta, &door.balancer_finalizer(), is_wanted).await?.filter(|_| is_wanted))
}

pub async fn write(door: &Lbcf, writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let (env, said) = (writer.env, door.memory.said.lock().remove(object));
    let Some(found) = env.shared.cache.read().cluster.part(door.tables()).balancers.get(object).cloned() else {
        return Ok(());
    };
    let is_made = found.get().is_none_or(|body| holds(&body.status.conditions, "Created"));
    let Some(meta) = hold(door, writer, door.balancers, &found.meta, is_made).await? else { return Ok(()) };
    let (state, mut problem) = (recorded(env, object.as_str(), &meta), balancer_problem(&found));
    let Some(body) = found.get() else {
        report(door, writer, object, problem.as_ref());
        return Ok(());
    };
    let (old, driver) = (&body.status, door.driver_named(object.namespace(), &body.spec.lb_driver));
    problem = problem.or_else(|| match &state {
        Some(state) => {
            let is_same = names::driver_of(&state.spec) == Some(driver)
                && serde_json::from_str(&state.spec.parameters).ok().as_ref() == Some(&body.spec.lb_spec);
            (!is_same).then(|| Problem::invalid(IMMUTABLE))
        }
        None => env.shared.read(|reader| driver_problem(door, reader, &driver)).filter(|_| !is_made),
    });
    if meta.terminating && door.is_protected(&meta) {
        problem = Some(Problem::new("DoNotDelete", "it stays until its do-not-delete label is removed"));
    }
    report(door, writer, object, problem.as_ref());

    let (handle, trouble) =
        state.as_ref().map_or((None, None), |state| (state.handle.as_deref(), state.failure.as_ref()));
    let conditions = match (handle, &problem, trouble) {
        (Some(_), ..) => {
            let synced = match (&problem, trouble) {
                (Some(problem), _) => problem.condition("AttributesSynced"),
                (_, Some(trouble)) => setback("AttributesSynced", trouble),
                _ if state.as_ref().is_some_and(|state| state.outdated.is_some()) => {
                    Condition::new("AttributesSynced", false, "OperationInProgress", "")
                }
                _ => success("AttributesSynced", &said, &old.conditions),
            };
            vec![success("Created", &said, &old.conditions), synced]
        }
        // Its status is all there is to adopt it from.
        (None, ..) if is_made => return Ok(()),
        (None, Some(problem), _) => vec![problem.condition("Created")],
        (None, None, Some(trouble)) => vec![setback("Created", trouble)],
        (None, None, None) => return Ok(()),
    };
    let conditions = Condition::follow(conditions, &old.conditions, None);
    put(writer, door.balancers, &meta, &Status { lb_info: handle.cloned().unwrap_or_default(), conditions }, old).await
}

pub async fn write_bind(door: &Lbcf, writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let (env, said) = (writer.env, door.memory.said.lock().remove(object));
    let Some(found) = env.shared.cache.read().cluster.part(door.tables()).binds.get(object).cloned() else {
        return Ok(());
    };
    let is_created = |status: &BoundStatus| holds(&status.conditions, "Created");
    let is_made = found.get().is_none_or(|body| body.status.load_balancer_statuses.iter().any(is_created));
    let Some(meta) = hold(door, writer, &BINDS, &found.meta, is_made).await? else { return Ok(()) };
    let planned =
        env.shared.read(|reader| Some(plan(door, reader, object)?.map(|plan| plan.remark(reader, object.namespace()))));
    let problem = planned.clone().and_then(Result::err);
    let Some(body) = found.get().filter(|_| problem.is_none()) else {
        report(door, writer, object, problem.as_ref());
        return Ok(());
    };
    let wished = door.memory.wished.lock().get(object).map(|(_, specs)| specs.clone()).unwrap_or_default();
    let listed = body.spec.load_balancers.iter().map(|balancer| (balancer.name.as_str(), balancer.driver.clone()));
    let leaving =
        wished.iter().filter_map(|(name, spec)| Some((names::short(name), names::driver_of(spec)?.name().into())));
    let (mut statuses, mut problem) = (Vec::<BoundStatus>::new(), planned.and_then(Result::ok).flatten());
    for (name, driver) in listed.chain(leaving) {
        if statuses.iter().any(|status| status.name == name) {
            continue;
        }
        let (full_name, old) = (names::bound(object, name), &body.status.load_balancer_statuses);
        let old = old.iter().find(|status| status.name == name).cloned().unwrap_or_default();
        let mut status = BoundStatus { name: name.to_owned(), driver, ..old };
        let state = recorded(env, &full_name, &meta);
        let is_over = state.as_ref().is_some_and(|state| state.gone);
        if !wished.contains_key(&full_name) && !meta.terminating {
            let driver = door.driver_named(object.namespace(), &status.driver);
            let found = env.shared.read(|reader| driver_problem(door, reader, &driver));
            let conditions = found.iter().map(|problem| problem.condition("Created")).collect();
            let conditions = Condition::follow(conditions, &status.conditions, None);
            status = BoundStatus { name: status.name, driver: status.driver, conditions, ..BoundStatus::default() };
            problem = problem.or(found);
        } else if is_over {
            continue;
        } else if let Some(state) = state {
            follow(&mut status, &state, &said);
        }
        statuses.push(status);
    }
    if meta.terminating && !door.is_protected(&meta) {
        problem = Some(Problem::new("DeleteAllBackends", "its backends are removed before its balancers"));
    }
    report(door, writer, object, problem.as_ref());
    let place =
        |status: &BoundStatus| body.status.load_balancer_statuses.iter().position(|old| old.name == status.name);
    statuses.sort_by_key(|status| place(status).unwrap_or(usize::MAX));
    put(writer, &BINDS, &meta, &BindStatus { load_balancer_statuses: statuses }, &body.status).await
}

fn follow(status: &mut BoundStatus, state: &Balancer, said: &Option<String>) {
    let unfinished = |kind, running, failed| match &state.failure {
        Some(failure) if !failure.is_running() => Condition::new(
            kind,
            false,
            if failure.kind == FailureKind::NoAnswer { "WebhookError" } else { failed },
            &failure.message,
        ),
        trouble => Condition::new(kind, false, running, trouble.as_ref().map_or("", |trouble| &trouble.message)),
    };
    let conditions = match &state.handle {
        None => ["Created", "Ready"].map(|kind| unfinished(kind, "Creating", "CreateFailed")),
        Some(_) if state.outdated.is_some() || state.failure.is_some() => {
            [success("Created", said, &status.conditions), unfinished("Ready", "Ensuring", "EnsureFailed")]
        }
        Some(_) => {
            status.last_synced_attributes = state.spec.attributes.clone();
            ["Created", "Ready"].map(|kind| success(kind, said, &status.conditions))
        }
    };
    status.conditions = Condition::follow(conditions.into(), &status.conditions, None);
    status.lb_info = state.handle.as_deref().cloned().unwrap_or_default();
    status.driver = names::driver_of(&state.spec).map(|driver| driver.name().to_owned()).unwrap_or_default();
    let since = status.deletion_timestamp.take().unwrap_or_else(|| format_time(now() / 1000 * 1000));
    status.deletion_timestamp = state.spec.retire.map(|_| since);
}

pub async fn write_driver(door: &Lbcf, writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let Ok(found) = hooks::find(door, writer.env, object) else {
        door.clients.remove(object);
        return Ok(());
    };
    let args = &door.args;
    let body = found.body.as_ref().map_err(Problem::clone);
    let verdict = body.and_then(|body| rules::driver(&found.meta, &body.spec, args).map_err(Problem::invalid));
    if found.get().is_none() && !writer.is_first(format!("{:?} {verdict:?}", found.meta.generation)) {
        return Ok(());
    }
    let old = found.get().map(|body| body.status.clone()).unwrap_or_default();
    let accepted = verdict.map_or_else(|problem| problem.condition("Accepted"), |()| success("Accepted", &None, &[]));
    let conditions = Condition::follow(vec![accepted], &old.conditions, None);
    put(writer, door.drivers, &found.meta, &Status { conditions, ..Status::default() }, &old).await?;
    Ok(())
}
