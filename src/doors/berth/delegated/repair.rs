//! Asking a cloud's controller for a lost listener. Any change of an annotation makes it go over the whole Service.

use std::time::Duration;

use berth_actors::model::balancer::Grant;
use berth_actors::model::{Millis, ObjectRef};
use berth_actors::runtime::now;

use super::{Attachment, Lookout};
use crate::cluster::Meta;
use crate::reconcile::sources::Reader;

/// When Berth last asked, and the ids of the grants that it asked for: `MILLIS:ID,ID`.
pub(super) const REPAIR_ANNOTATION: &str = "berth.dev/repair";

/// Whether a listing has found the listener missing, after the grant was confirmed.
pub(super) fn is_lost(grant: &Grant) -> bool {
    grant.serving.is_some() && grant.handle.is_none()
}

/// How long ago the Service asked for this grant's listener, if it did.
pub(super) fn asked_ago(meta: &Meta, grant: &Grant) -> Option<Duration> {
    let (time, ids) = meta.annotation(REPAIR_ANNOTATION)?.split_once(':')?;
    let time: Millis = time.parse().ok().filter(|_| ids.split(',').any(|id| id == grant.id))?;
    Some(Duration::from_millis(now().abs_diff(time)))
}

/// The annotation that asks for a claim's lost listeners, unless the Service has lately asked for each.
/// Once is not enough, since a listener can be lost again before a listing has shown it.
pub(super) fn repair_annotation(
    reader: &Reader,
    meta: &Meta,
    claim: &ObjectRef,
    attachment: &Attachment,
) -> Option<(String, String)> {
    let patience = Lookout::of(reader.settings)?.patience();
    let grants = attachment.balancer.listeners_of(claim).map(|(_, held)| &held.grant);
    let lost: Vec<_> = grants.filter(|grant| is_lost(grant)).collect();
    let ids: Vec<_> = lost.iter().map(|grant| grant.id.as_str()).collect();
    let is_due = lost.iter().any(|grant| asked_ago(meta, grant).is_none_or(|ago| ago > patience));
    is_due.then(|| (REPAIR_ANNOTATION.into(), format!("{}:{}", now(), ids.join(","))))
}
