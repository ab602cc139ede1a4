//! Asking a cloud's controller for a lost listener. Any change of an annotation makes it go over the whole Service.

use berth_actors::model::ObjectRef;
use berth_actors::runtime::now;

use crate::capabilities::attachment::Attachment;
use crate::capabilities::delegated::{REPAIR_ANNOTATION, needs_repair, patience, repair_requested_ago};
use crate::cluster::Meta;
use crate::reconcile::objects::Reader;

/// The annotation that asks for a claim's lost listeners, unless the Service has lately asked for each.
/// Once is not enough, since a listener can be lost again before a listing has shown it.
pub(super) fn repair_annotation(
    reader: &Reader,
    meta: &Meta,
    claim: &ObjectRef,
    attachment: &Attachment,
) -> Option<(String, String)> {
    let patience = patience(reader.settings.listener_grace);
    let missing = attachment.balancer.listeners_of(claim).filter(|(_, held)| needs_repair(held));
    let lost: Vec<_> = missing.map(|(_, held)| &held.grant).collect();
    let ids: Vec<_> = lost.iter().map(|grant| grant.id.as_str()).collect();
    let is_due = lost.iter().any(|grant| repair_requested_ago(meta, grant).is_none_or(|ago| ago > patience));
    is_due.then(|| (REPAIR_ANNOTATION.into(), format!("{}:{}", now(), ids.join(","))))
}
