//! The finalizer of a LoadBalancer or a Bind.

use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::Balancer;

use super::record;
use crate::cluster::{ApiError, Meta, Resource};
use crate::doors::lbcf::served::Lbcf;
use crate::reconcile::status::{Env, Writer};

const RECORDS_RECHECK: Duration = Duration::from_millis(500);

/// A balancer in the log, unless it is that of an earlier object of the same name.
pub fn recorded(env: &Env, name: &str, meta: &Meta) -> Option<Arc<Balancer>> {
    env.shared.view.balancer(name).filter(|state| is_made_for(state, meta))
}

fn is_made_for(balancer: &Balancer, meta: &Meta) -> bool {
    balancer.record_id().is_some_and(|id| id.starts_with(&*meta.uid))
}

/// Keeps the finalizer on until every balancer is gone. `None` means that there is no more to write.
pub async fn hold(
    lbcf: &Lbcf,
    writer: &mut Writer<'_>,
    resource: &'static Resource,
    meta: &Meta,
    is_made: bool,
) -> Result<Option<Meta>, ApiError> {
    let finalizer = lbcf.balancer_finalizer();
    let is_clear = has_no_balancers(lbcf, writer.env, meta, is_made);
    // As under LBCF, a user takes it off to keep the balancers when the object is deleted.
    if !is_clear && !meta.terminating && !meta.has_finalizer(&finalizer) {
        return Ok(Some(meta.clone()));
    }
    if meta.terminating && is_clear {
        // After a lost log, only this object could tell that their backends are gone.
        if meta.has_finalizer(&finalizer) && record::is_any_left(lbcf, writer.env, &meta.object) {
            writer.run_again_after(RECORDS_RECHECK);
            return Ok(None);
        }
        writer.set_finalizer(resource, meta, &finalizer, false).await?;
        return Ok(None);
    }
    writer.set_finalizer(resource, meta, &finalizer, true).await
}

/// `is_made` is whether the object's status may tell of a balancer.
fn has_no_balancers(lbcf: &Lbcf, env: &Env, meta: &Meta, is_made: bool) -> bool {
    let desired = lbcf.memory.desired.lock().get(&meta.object).filter(|last| last.uid == meta.uid).cloned();
    if let Some(desired) = desired {
        return desired.specs.keys().all(|name| recorded(env, name, meta).is_some_and(|state| state.gone));
    }
    // It could never be used since the start, so only the log and its status can tell.
    let mut all = env.shared.view.balancers();
    all.retain(|state| is_made_for(state, meta));
    if all.is_empty() { !is_made } else { all.iter().all(|state| state.gone) }
}
