//! The date. Waits do not use it, since it can be set: they use tokio's clock.

use std::cell::Cell;
use std::time::{SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use crate::model::Millis;

thread_local! {
    static SIMULATED: Cell<Option<(Millis, Instant)>> = const { Cell::new(None) };
}

/// The time, in milliseconds since 1970.
pub fn now() -> Millis {
    match SIMULATED.get() {
        Some((date, at)) => date + at.elapsed().as_millis() as Millis,
        None => SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as Millis),
    }
}

/// Has [`now`] follow tokio's clock on this thread, from this date at that instant. `None` ends that.
pub fn simulate_date(origin: Option<(Millis, Instant)>) {
    SIMULATED.set(origin);
}
