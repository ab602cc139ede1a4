use std::sync::Arc;
use std::time::Duration;

use berth_actors::model::{Name, ObjectRef};
use serde_json::Value;

use crate::cluster::Meta;

/// The next step for a Service.
pub(super) enum Due {
    Create(ObjectRef, Value),
    Patch(Arc<Meta>, Value),
    PatchAndWarn {
        meta: Arc<Meta>,
        patch: Value,
        reason: &'static str,
        warning: String,
    },
    Delete(Arc<Meta>),
    /// Give up the claim's old reservation, since its Service cannot serve from this balancer as well.
    FinishMove(Name),
    AwaitFinalizer(Arc<Meta>, String),
    Wait {
        cause: String,
        at_most: Option<Duration>,
    },
}
