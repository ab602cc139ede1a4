//! The status of classes, Gateways and routes.

mod class;
mod conditions;
mod faults;
mod gateway;
mod route;

use berth_actors::model::ObjectRef;
pub(super) use faults::all as faults;
use serde_json::Value;

use super::api::{CLASSES, GATEWAYS};
use crate::cluster::{ApiError, Meta, Resource, Verb};
use crate::reconcile::status::Writer;

pub async fn write(writer: &mut Writer<'_>, object: &ObjectRef) -> Result<(), ApiError> {
    match object.kind() {
        kind if kind == CLASSES.id => class::write(writer, object).await,
        kind if kind == GATEWAYS.id => gateway::write(writer, object).await,
        _ => route::write(writer, object).await,
    }
}

/// Writes the fields of `new`, unless `old` has them already. The write fails if anyone else has written since.
async fn put(
    writer: &mut Writer<'_>,
    resource: &'static Resource,
    meta: &Meta,
    old: &Value,
    new: Value,
) -> Result<(), ApiError> {
    if new.as_object().into_iter().flatten().all(|(field, value)| old[field] == *value) {
        return Ok(());
    }
    writer.patch_status(Verb::MergePatch, resource, meta, new).await
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
