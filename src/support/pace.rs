//! Keeps something under a rate, while letting a short burst through at once.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub struct Pace {
    interval: Duration,
    burst: u32,
    /// When all turns taken so far will have been paid for.
    settled: Instant,
}

impl Pace {
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, settled: Instant::now() }
    }

    /// Takes the next turn, and says how long it is until then.
    pub fn take_turn(&mut self) -> Duration {
        let now = Instant::now();
        self.settled = self.settled.max(now) + self.interval;
        (self.settled - now).saturating_sub(self.interval * self.burst)
    }

    pub fn is_rested(&self) -> bool {
        self.settled <= Instant::now()
    }
}

/// A pace for each key that has taken a turn lately.
#[derive(Default)]
pub struct Paces(Mutex<HashMap<Vec<String>, Pace>>);

impl Paces {
    /// Like [`Pace::take_turn`]. A key that has no pace starts with `first`.
    pub(crate) fn take_turn(&self, key: Vec<String>, first: Pace) -> Duration {
        let mut paces = self.0.lock();
        paces.retain(|_, pace| !pace.is_rested());
        paces.entry(key).or_insert(first).take_turn()
    }
}
