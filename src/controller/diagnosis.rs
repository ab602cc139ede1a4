//! Tells `why` and the console what the conditions of claims and pools say.

use std::sync::Arc;

use berth_actors::model::ObjectRef;

use crate::api::{self, Condition};
use crate::cluster::{Object, Pool, PortClaim};
use crate::history::{Diagnosis, Fault};
use crate::reconcile::sources::Shared;
use crate::reconcile::status::PENDING;

/// The log has these, with their attempts and the next retry.
const RECORDED_REASONS: [&str; 2] = [PENDING, "DriverFailing"];

pub struct Conditions(pub Arc<Shared>);

impl Diagnosis for Conditions {
    fn faults(&self) -> Vec<Fault> {
        let (claims, pools): (Vec<_>, Vec<_>) = {
            let cluster = &self.0.cache.read().cluster;
            (cluster.claims.iter().cloned().collect(), cluster.pools.iter().cloned().collect())
        };
        let of_claims = claims.iter().filter_map(|claim| self.claim_fault(claim));
        of_claims.chain(pools.iter().filter_map(|pool| pool_fault(pool))).collect()
    }
}

impl Conditions {
    fn claim_fault(&self, claim: &Object<PortClaim>) -> Option<Fault> {
        let body = claim.get()?;
        let fault = unready(&body.status.as_ref()?.conditions)?;
        let kind = body.spec.target.kind.to_string().to_lowercase();
        let target = ObjectRef::new(&kind, claim.meta.namespace(), &body.spec.target.name);
        let (object, target) = match claim.meta.label(api::GENERATED_LABEL) {
            Some(_) => (target, None),
            None => (claim.meta.object.clone(), Some(target)),
        };
        // One that is recorded waits for room, or goes on serving by its last good settings.
        let is_recorded = self.0.view.pools().iter().any(|pool| pool.claims.contains_key(&object));
        let pool = Some(body.spec.pool.as_str().into());
        Some(Fault { object: Some(object), target, pool, failing: !is_recorded, ..fault })
    }
}

fn pool_fault(pool: &Object<Pool>) -> Option<Fault> {
    let fault = unready(&pool.get()?.status.as_ref()?.conditions)?;
    Some(Fault { pool: Some(pool.meta.name().into()), failing: !pool.meta.terminating, ..fault })
}

fn unready(conditions: &[Condition]) -> Option<Fault> {
    let ready = Condition::find(conditions, "Ready")?;
    if ready.holds() || RECORDED_REASONS.contains(&ready.reason.as_str()) {
        return None;
    }
    let since = ready.last_transition_time.as_ref().and_then(|time| time.parse::<jiff::Timestamp>().ok());
    let since = since.map(jiff::Timestamp::as_millisecond);
    Some(Fault { reason: ready.reason.clone(), message: ready.message.clone(), since, ..Fault::default() })
}
