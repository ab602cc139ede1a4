//! What the log, the cloud and its Services say of a claim, over all its pools.

use berth_actors::model::ObjectRef;

use crate::doors::berth::delegated;
use crate::doors::berth::desired::DesiredPortClaim;
use crate::reconcile::report::Report;
use crate::reconcile::status::Env;

/// It reads the cache, so the caller must not hold its lock.
pub(super) fn report_on(env: &Env, claim: &ObjectRef, desired: &DesiredPortClaim) -> Report {
    let mut report = Report::of(&env.shared, claim, desired.first_request());
    for (pool, request) in &desired.further {
        report.also(pool, Report::of(&env.shared, claim, Ok((pool, request))));
    }
    report.warnings.extend(desired.warnings.clone());
    delegated::qualify(env, claim, &desired.target, &mut report);
    report
}
