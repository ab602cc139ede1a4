//! The status of a LoadBalancer.

use berth_actors::model::{Balancer, ObjectRef};

use super::conditions::{failed, put, success};
use super::events::report;
use super::finalizer::{hold, recorded};
use crate::api::{Condition, Problem};
use crate::cluster::ApiError;
use crate::doors::lbcf::desired::{balancer_problem, driver_problem};
use crate::doors::lbcf::objects::{BalancerSpec, KindStatus, Status};
use crate::doors::lbcf::served::Lbcf;
use crate::doors::lbcf::{names, restored};
use crate::reconcile::status::Writer;

const IMMUTABLE: &str = "the driver and lbSpec cannot change, so the earlier ones stay in use";

pub async fn write(lbcf: &Lbcf, writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    let env = writer.env;
    let message = lbcf.memory.success_messages.lock().remove(object);
    let Some(found) = env.shared.cache.read().cluster.part(lbcf.tables()).balancers.get(object).cloned() else {
        return Ok(());
    };
    let is_made = found.get().is_none_or(|body| body.status.is_made());
    let Some(meta) = hold(lbcf, writer, lbcf.balancers, &found.meta, is_made).await? else { return Ok(()) };
    let unknown = env.shared.read(|reader| restored::problem(reader, &meta, &found.get()?.status));
    if restored::is_status_expected(writer, unknown.as_ref()) {
        return Ok(());
    }
    let state = recorded(env, object.as_str(), &meta);
    let mut problem = unknown.or_else(|| balancer_problem(&found));
    let Some(body) = found.get() else {
        report(lbcf, writer, object, problem.as_ref());
        return Ok(());
    };
    let driver = lbcf.driver_named(object.namespace(), &body.spec.lb_driver);
    problem = problem.or_else(|| match &state {
        Some(state) => immutable_change(state, &driver, &body.spec),
        None if is_made => None,
        None => env.shared.read(|reader| driver_problem(lbcf, reader, &driver)),
    });
    if meta.terminating && lbcf.is_protected(&meta) {
        problem = Some(Problem::new("DoNotDelete", "it stays until its do-not-delete label is removed"));
    }
    report(lbcf, writer, object, problem.as_ref());

    let old = &body.status;
    let handle = state.as_ref().and_then(|state| state.handle.as_deref());
    let failure = state.as_ref().and_then(|state| state.failure.as_ref());
    let conditions = match (handle, &problem, failure) {
        (Some(_), ..) => {
            let synced = match (&problem, failure) {
                (Some(problem), _) => problem.condition("AttributesSynced"),
                (_, Some(failure)) => failed("AttributesSynced", failure),
                _ if state.as_ref().is_some_and(|state| state.outdated.is_some()) => {
                    Condition::new("AttributesSynced", false, "OperationInProgress", "")
                }
                _ => success("AttributesSynced", &message, &old.conditions),
            };
            vec![success("Created", &message, &old.conditions), synced]
        }
        // Its status is all there is to adopt it from.
        (None, ..) if is_made => return Ok(()),
        (None, Some(problem), _) => vec![problem.condition("Created")],
        (None, None, Some(failure)) => vec![failed("Created", failure)],
        (None, None, None) => return Ok(()),
    };
    let conditions = Condition::follow(conditions, &old.conditions, None);
    let status = Status { lb_info: handle.cloned().unwrap_or_default(), conditions };
    if is_made && status == *old {
        return restored::note_origin(writer, lbcf.balancers, &meta).await;
    }
    put(writer, lbcf.balancers, &meta, &status, old).await
}

fn immutable_change(state: &Balancer, driver: &ObjectRef, spec: &BalancerSpec) -> Option<Problem> {
    let is_same = names::driver_of(&state.spec).as_ref() == Some(driver)
        && serde_json::from_str(&state.spec.parameters).ok().as_ref() == Some(&spec.lb_spec);
    (!is_same).then(|| Problem::invalid(IMMUTABLE))
}
