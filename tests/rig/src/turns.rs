//! A runtime whose clock moves only while it has its turn.

use std::time::Duration;

use berth_actors::runtime::{now, simulate_date};
use tokio::runtime::{Builder, Runtime};
use tokio::task::LocalSet;
use tokio::time::{Instant, advance, timeout_at};

/// 2030-01-01, in milliseconds since 1970.
const FIRST_DATE: i64 = 1_893_456_000_000;

/// The simulated time since the simulation began.
pub fn elapsed() -> Duration {
    Duration::from_millis(now().abs_diff(FIRST_DATE))
}

pub struct PausedRuntime {
    /// `None` only while it is being dropped.
    local_tasks: Option<LocalSet>,
    runtime: Runtime,
    /// When it began, by the simulation's clock and by its own.
    began: (Duration, Instant),
}

impl PausedRuntime {
    pub fn new(now: Duration) -> std::io::Result<Self> {
        let mut builder = Builder::new_current_thread();
        #[cfg(tokio_unstable)]
        builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&fastrand::u64(..).to_be_bytes()));
        // Without an I/O driver, a real socket is a panic and not a hidden source of chance.
        let runtime = builder.enable_time().start_paused(true).build()?;
        let own_now = runtime.block_on(async { Instant::now() });
        Ok(Self { local_tasks: Some(LocalSet::new()), runtime, began: (now, own_now) })
    }

    /// Runs its tasks from `from` to `to`. Returns the output of `main`, if that ends meanwhile.
    pub fn take_turn<T>(&self, from: Duration, to: Duration, main: impl Future<Output = T>) -> Option<T> {
        let (began, own_began) = self.began;
        simulate_date(Some((FIRST_DATE + began.as_millis() as i64, own_began)));
        self.local_tasks.as_ref()?.block_on(&self.runtime, async {
            let missed = own_began + (from - began) - Instant::now();
            if !missed.is_zero() {
                advance(missed).await;
            }
            timeout_at(own_began + (to - began), main).await.ok()
        })
    }

    /// For values that need a runtime while they are dropped.
    pub fn drop_inside<T>(&self, value: T) {
        let _inside = self.runtime.enter();
        drop(value);
    }
}

impl Drop for PausedRuntime {
    fn drop(&mut self) {
        // An actor runs once more as it is dropped.
        let local_tasks = self.local_tasks.take();
        self.drop_inside(local_tasks);
        simulate_date(None);
    }
}
