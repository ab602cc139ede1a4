//! Conditions in LBCF's words, and the write of a status.

use berth_actors::model::balancer::Failure;
use serde::Serialize;

use crate::api::Condition;
use crate::cluster::{ApiError, Meta, Resource};
use crate::doors::lbcf::metrics::Metrics;
use crate::reconcile::status::Writer;

/// A condition that holds, with the message that the driver gave for it.
pub fn success(kind: &str, message: &Option<String>, old: &[Condition]) -> Condition {
    let old = Condition::find(old, kind).filter(|old| old.holds()).map(|old| old.message.clone());
    // A later message is about an update, and not about the creation.
    let message = if kind == "Created" { old.or(message.clone()) } else { message.clone().or(old) };
    Condition::new(kind, true, "", message.unwrap_or_default())
}

pub fn failed(kind: &str, failure: &Failure) -> Condition {
    let reason = if failure.is_running() { "OperationInProgress" } else { "OperationFailed" };
    Condition::new(kind, false, reason, &failure.message)
}

/// Writes a status, if it differs.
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
