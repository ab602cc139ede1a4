//! A LoadBalancer or a Bind that has come from a backup waits for its status, or its balancers would be made twice.
//!
//! The annotation only says that there were balancers. A tenant can edit it, so it must not say which.

use std::time::Duration;

use berth_actors::model::ObjectRef;
use serde_json::json;

use super::objects::{BALANCER_UNKNOWN, KindStatus, Past};
use super::served::Lbcf;
use crate::api::{ORIGIN_ANNOTATION, Problem};
use crate::cluster::{ApiError, Meta, Resource};
use crate::reconcile::objects::Reader;
use crate::reconcile::restores::Origin;
use crate::reconcile::status::Writer;

/// A restore writes the status just after the object, and would fail if Berth had written one in between.
const STATUS_PATIENCE: Duration = Duration::from_secs(5);

pub fn problem(reader: &Reader, meta: &Meta, status: &impl KindStatus) -> Option<Problem> {
    let waits = match status.past() {
        Past::None => Origin::of_other_log(meta, reader.settings.provenance()).is_some(),
        // Applying its manifest may since have taken the annotation off.
        Past::Unknown => true,
        Past::Made => false,
    };
    waits.then(|| {
        let message = format!(
            "it was restored from a backup without its status, so nothing knows its balancers; restore the status, or \
             delete it and create it without the annotation {ORIGIN_ANNOTATION} to get new ones beside the old"
        );
        Problem::new(BALANCER_UNKNOWN, message)
    })
}

/// The problem of the LoadBalancer or the Bind `object`.
pub fn problem_of(lbcf: &Lbcf, reader: &Reader, object: &ObjectRef) -> Option<Problem> {
    let tables = reader.part(lbcf.tables());
    match tables.balancers.get(object) {
        Some(found) => problem(reader, &found.meta, &found.get()?.status),
        None => tables.binds.get(object).and_then(|found| problem(reader, &found.meta, &found.get()?.status)),
    }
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
