//! The status of a Bind.

use berth_actors::model::balancer::FailureKind;
use berth_actors::model::{Balancer, ObjectRef};
use berth_actors::runtime::now;

use super::conditions::{put, success};
use super::events::{self, report};
use super::finalizer::{hold, recorded};
use crate::api::{Condition, Problem, format_time};
use crate::capabilities::lbcf::short_name;
use crate::cluster::{ApiError, Meta};
use crate::doors::lbcf::api_group::BINDS;
use crate::doors::lbcf::desired::{driver_problem, plan};
use crate::doors::lbcf::memory::PendingEvent;
use crate::doors::lbcf::objects::{Bind, BindStatus, BoundStatus, KindStatus};
use crate::doors::lbcf::served::Lbcf;
use crate::doors::lbcf::{names, restored};
use crate::reconcile::status::{Env, Writer};

pub async fn write(lbcf: &Lbcf, writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let env = writer.env;
    let message = lbcf.memory.success_messages.lock().remove(object);
    let Some(found) = env.shared.cache.read().cluster.part(lbcf.tables()).binds.get(object).cloned() else {
        return Ok(());
    };
    let is_made = found.get().is_none_or(|body| body.status.is_made());
    let Some(meta) = hold(lbcf, writer, &BINDS, &found.meta, is_made).await? else { return Ok(()) };
    let unknown = env.shared.read(|reader| restored::problem(reader, &meta, &found.get()?.status));
    if restored::is_status_expected(writer, unknown.as_ref()) {
        return Ok(());
    }
    let planned = env
        .shared
        .read(|reader| Some(plan(lbcf, reader, object)?.map(|plan| plan.into_problem(reader, object.namespace()))));
    let problem = match planned {
        Some(Err(unusable)) => {
            report(lbcf, writer, object, Some(&unusable));
            return Ok(());
        }
        Some(Ok(problem)) => problem,
        None => None,
    };
    let Some(body) = found.get() else { return Ok(()) };
    let (statuses, of_driver) = statuses(lbcf, env, &meta, body, &message);
    if meta.terminating && !lbcf.is_protected(&meta) {
        let event = PendingEvent::normal("DeleteAllBackends", "its backends are removed before its balancers".into());
        events::add_once(lbcf, writer, object, event);
    } else {
        report(lbcf, writer, object, problem.or(of_driver).as_ref());
    }
    let status = BindStatus { load_balancer_statuses: statuses };
    if is_made && status == body.status {
        return restored::note_origin(writer, &BINDS, &meta).await;
    }
    put(writer, &BINDS, &meta, &status, &body.status).await
}

/// One for each balancer that is listed or not yet gone, in the order that they had. With them comes the
/// first problem that keeps a balancer from its driver.
fn statuses(
    lbcf: &Lbcf,
    env: &Env,
    meta: &Meta,
    bind: &Bind,
    message: &Option<String>,
) -> (Vec<BoundStatus>, Option<Problem>) {
    let desired = lbcf.memory.desired.lock().get(&meta.object).map(|last| last.specs.clone()).unwrap_or_default();
    let listed = bind.spec.load_balancers.iter().map(|balancer| (balancer.name.as_str(), balancer.driver.clone()));
    let leaving =
        desired.iter().filter_map(|(name, spec)| Some((short_name(name), names::driver_of(spec)?.name().into())));
    let before = &bind.status.load_balancer_statuses;
    let mut statuses = Vec::<BoundStatus>::new();
    let mut first_problem = None;
    for (name, driver) in listed.chain(leaving) {
        if statuses.iter().any(|status| status.name == name) {
            continue;
        }
        let full_name = names::bound(&meta.object, name);
        let old = before.iter().find(|status| status.name == name).cloned().unwrap_or_default();
        let mut status = BoundStatus { name: name.to_owned(), driver, ..old };
        if !desired.contains_key(&full_name) && !meta.terminating {
            let driver = lbcf.driver_named(meta.namespace(), &status.driver);
            let problem = env.shared.read(|reader| {
                restored::problem(reader, meta, &bind.status).or_else(|| driver_problem(lbcf, reader, &driver))
            });
            let conditions = problem.iter().map(|problem| problem.condition("Created")).collect();
            let conditions = Condition::follow(conditions, &status.conditions, None);
            status = BoundStatus { name: status.name, driver: status.driver, conditions, ..BoundStatus::default() };
            first_problem = first_problem.or(problem);
        } else if let Some(state) = recorded(env, &full_name, meta) {
            if state.gone {
                continue;
            }
            follow(&mut status, &state, message);
        }
        statuses.push(status);
    }
    statuses.sort_by_key(|status| before.iter().position(|old| old.name == status.name).unwrap_or(usize::MAX));
    (statuses, first_problem)
}

fn follow(status: &mut BoundStatus, state: &Balancer, message: &Option<String>) {
    let unfinished = |kind, running, failed| match &state.failure {
        Some(failure) if !failure.is_running() => Condition::new(
            kind,
            false,
            if failure.kind == FailureKind::NoAnswer { "WebhookError" } else { failed },
            &failure.message,
        ),
        failure => Condition::new(kind, false, running, failure.as_ref().map_or("", |failure| &failure.message)),
    };
    let conditions = match &state.handle {
        None => ["Created", "Ready"].map(|kind| unfinished(kind, "Creating", "CreateFailed")),
        Some(_) if state.outdated.is_some() || state.failure.is_some() => {
            [success("Created", message, &status.conditions), unfinished("Ready", "Ensuring", "EnsureFailed")]
        }
        Some(_) => {
            status.last_synced_attributes = state.spec.attributes.clone();
            ["Created", "Ready"].map(|kind| success(kind, message, &status.conditions))
        }
    };
    status.conditions = Condition::follow(conditions.into(), &status.conditions, None);
    status.lb_info = state.handle.as_deref().cloned().unwrap_or_default();
    status.driver = names::driver_of(&state.spec).map(|driver| driver.name().to_owned()).unwrap_or_default();
    let since = status.deletion_timestamp.take().unwrap_or_else(|| format_time(now() / 1000 * 1000));
    status.deletion_timestamp = state.spec.retire.map(|_| since);
}
