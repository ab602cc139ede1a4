//! What a claim's door and its driver agree on, in the modes `Delegate` and `InPlace`.

use std::time::Duration;

use berth_actors::model::balancer::{Grant, Listener};
use berth_actors::model::{Millis, Name};

use crate::cluster::Meta;
use crate::support::now;

const PATIENCE_FACTOR: u32 = 5;
/// Without a least wait, a grace of 0 would have Berth ask for a repair without a pause.
const MIN_PATIENCE: Duration = Duration::from_secs(5);

/// A write to a Service that carries granted ports, after which the cloud's controller has work to do.
pub struct ServiceWrite {
    /// The balancers whose listeners it may change.
    pub balancers: Vec<Name>,
    /// The grants of others, by balancer and id, whose ports the Service had until this write.
    pub trespassed: Vec<(Name, String)>,
}

/// How long a controller has before a person is asked to clean up, or it is asked for a repair again.
pub fn patience(listener_grace: Duration) -> Duration {
    listener_grace.saturating_mul(PATIENCE_FACTOR).max(MIN_PATIENCE)
}

/// When Berth last asked, and the ids of the grants that it asked for: `MILLIS:ID,ID`.
pub const REPAIR_ANNOTATION: &str = "berth.dev/repair";

/// Whether a listing has found the listener missing, after the grant was confirmed.
pub fn is_lost(grant: &Grant) -> bool {
    grant.serving.is_some() && grant.handle.is_none() && !grant.awaited
}

/// Whether the cloud's controller has lost the listener, or is late in making it.
pub fn needs_repair(listener: &Listener) -> bool {
    let is_late = listener.grant.awaited && listener.failure.as_ref().is_some_and(|failure| !failure.is_running());
    is_late || is_lost(&listener.grant)
}

/// How long ago the Service asked for this grant's listener, if it did.
pub fn repair_requested_ago(meta: &Meta, grant: &Grant) -> Option<Duration> {
    let (time, ids) = meta.annotation(REPAIR_ANNOTATION)?.split_once(':')?;
    if !ids.split(',').any(|id| id == grant.id) {
        return None;
    }
    let time: Millis = time.parse().ok()?;
    Some(Duration::from_millis(now().abs_diff(time)))
}
