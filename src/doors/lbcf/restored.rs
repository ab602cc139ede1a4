//! A LoadBalancer or a Bind that has come from a backup waits for its status, or its balancers would be made twice.
//!
//! The annotation only says that there were balancers. A tenant can edit it, so it must not say which.

use std::time::Duration;

use serde_json::json;

use crate::api::{ORIGIN_ANNOTATION, Problem};
use crate::cluster::{ApiError, Meta, Resource};
use crate::reconcile::objects::Reader;
use crate::reconcile::restores::Origin;
use crate::reconcile::status::Writer;

const BALANCER_UNKNOWN: &str = "BalancerUnknown";
/// A restore writes the status just after the object, and would fail if Berth had written one in between.
const STATUS_PATIENCE: Duration = Duration::from_secs(5);

/// `is_made` is whether the object's status tells of a balancer.
pub fn problem(reader: &Reader, meta: &Meta, is_made: bool) -> Option<Problem> {
    Origin::of_other_log(meta, reader.settings.provenance()).filter(|_| !is_made)?;
    let message = format!(
        "it was restored from a backup without its status, so nothing knows its balancers; restore the status, or \
         remove its annotation {ORIGIN_ANNOTATION} to create new ones"
    );
    Some(Problem::new(BALANCER_UNKNOWN, message))
}

/// Whether the object's job should write nothing yet. If so, it runs again.
pub fn is_status_expected(writer: &mut Writer<'_>, problem: Option<&Problem>) -> bool {
    problem.is_some() && !writer.has_lasted(BALANCER_UNKNOWN.into(), STATUS_PATIENCE)
}

/// Notes on an object that it has balancers, for whoever restores it.
pub async fn note_origin(writer: &mut Writer<'_>, resource: &'static Resource, meta: &Meta) -> Result<(), ApiError> {
    let origin = Origin::new(writer.env.shared.settings.provenance(), &meta.uid);
    if meta.terminating || writer.env.dry_run.is_some() || Origin::of(meta).as_ref() == Some(&origin) {
        return Ok(());
    }
    let patch = json!({"metadata": {"annotations": {ORIGIN_ANNOTATION: origin.to_annotation()}}});
    writer.patch(resource, meta, patch).await.map(drop)
}
