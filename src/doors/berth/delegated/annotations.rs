//! The annotations that these modes read on Services and pools.

use berth_actors::model::ObjectRef;

use crate::api::Problem;
use crate::capabilities::attachment::Attachment;
use crate::cluster::Meta;
use crate::reconcile::objects::Reader;
use crate::support::as_meant;

/// Written by Berth on a Service that carries granted ports: the claim that they belong to.
pub const CLAIM_ANNOTATION: &str = "berth.dev/claim";
/// On a pool: its selector takes only the Services that enforce-shared-lb would.
pub const COMPATIBILITY_ANNOTATION: &str = "berth.dev/enforce-shared-lb";
/// On a Service or a pool: `Cluster` or `Local`.
pub const POLICY_ANNOTATION: &str = "berth.dev/external-traffic-policy";

/// Annotations are a tenant's to edit, so this can name nothing outside its own namespace.
pub fn carried_claim(meta: &Meta) -> Option<ObjectRef> {
    ObjectRef::parse(meta.annotation(CLAIM_ANNOTATION)?).filter(|claim| claim.namespace() == meta.namespace())
}

pub(super) fn traffic_policy(meta: &Meta) -> Result<Option<&'static str>, Problem> {
    let Some(given) = meta.annotation(POLICY_ANNOTATION) else { return Ok(None) };
    let known = ["Cluster", "Local"].into_iter().find(|known| known.eq_ignore_ascii_case(&as_meant(given)));
    let message = || format!("{POLICY_ANNOTATION} is {given:?}, but must be Cluster or Local");
    known.map(Some).ok_or_else(|| Problem::new("InvalidAnnotation", message()))
}

/// The `externalTrafficPolicy` that a Service asks for, or else its pool.
pub(super) fn chosen_policy(
    reader: &Reader,
    attachment: &Attachment,
    service: &Meta,
) -> Result<Option<&'static str>, Problem> {
    if let Ok(Some(own)) = traffic_policy(service) {
        return Ok(Some(own));
    }
    let Some(pool) = attachment.balancer.spec.pool().and_then(|pool| reader.pools().named("", pool)) else {
        return Ok(None);
    };
    let on_pool = |it: Problem| Problem::new("InvalidPool", format!("pool {}: {}", pool.meta.name(), it.message));
    traffic_policy(&pool.meta).map_err(on_pool)
}
