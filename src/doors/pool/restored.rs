//! A pool that has come from a backup grants nothing until its balancers have too, or its ports would move.

use crate::api::{ORIGIN_ANNOTATION, Problem};
use crate::cluster::Meta;
use crate::reconcile::copies::POOL_LABEL;
use crate::reconcile::objects::Reader;
use crate::reconcile::restores::Origin;

pub const PORTS_UNKNOWN: &str = "PortsUnknown";

/// By the balancers that the pool's own object names.
pub(super) fn check_named(reader: &Reader, pool: &Meta) -> Result<(), Problem> {
    let origin = Origin::of_other_log(pool, reader.settings.provenance());
    let named = origin.iter().flat_map(|origin| &origin.balancers);
    let missing: Vec<&str> = named.filter(|name| reader.recorded_balancer(name).is_none()).map(|it| &**it).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let message = format!(
        "it was restored from a backup, and nothing knows the ports of {}; restore the Balancer objects, or remove \
         this pool's annotation {ORIGIN_ANNOTATION} to grant new ports",
        missing.join(", ")
    );
    Err(Problem::new(PORTS_UNKNOWN, message))
}

/// By the `Balancer` objects. It reads them all, so only the pool itself asks, and not each of its claims.
pub fn check_restored_balancers(reader: &Reader, pool: &Meta) -> Result<(), Problem> {
    let is_unknown = |meta: &&Meta| {
        meta.label(POOL_LABEL) == Some(pool.name())
            && !meta.terminating
            && Origin::of(meta).is_none_or(|origin| origin.provenance.log != reader.settings.provenance().log)
            && reader.recorded_balancer(meta.name()).is_none()
    };
    let Some(unknown) = reader.balancers().all().map(|it| &*it.meta).find(is_unknown) else { return Ok(()) };
    let message = format!(
        "the Balancer {} was restored from a backup, and nothing knows its ports; restore its status, or delete it to \
         grant new ports",
        unknown.name()
    );
    Err(Problem::new(PORTS_UNKNOWN, message))
}
