//! Reading and writing the fields of a status, which is kept as JSON.

use serde_json::Value;

use crate::cluster::{ApiError, Meta, Resource, Verb};
use crate::reconcile::status::Writer;

/// Writes the fields of `new`, unless `old` has them already. The write fails if anyone else has written since.
pub async fn put(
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

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
