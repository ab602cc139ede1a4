//! Whether writes that something waits for come so fast that others would hold them up.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// A burst is this many writes within `WINDOW`.
const WRITES: usize = 20;
const WINDOW: Duration = Duration::from_millis(500);

/// The times of the latest writes.
#[derive(Default)]
pub(super) struct Burst(VecDeque<Instant>);

impl Burst {
    pub(super) fn note(&mut self, write: Instant) {
        if self.0.len() == WRITES {
            self.0.pop_front();
        }
        self.0.push_back(write);
    }

    /// When it ends unless more writes come. `None` if there is no burst.
    pub(super) fn end(&self, now: Instant) -> Option<Instant> {
        if self.0.len() < WRITES {
            return None;
        }
        let end = *self.0.front()? + WINDOW;
        (end > now).then_some(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_burst(writes: u32, gap_millis: u64) -> bool {
        let mut burst = Burst::default();
        let mut now = Instant::now();
        for _ in 0..writes {
            now += Duration::from_millis(gap_millis);
            burst.note(now);
        }
        burst.end(now).is_some()
    }

    #[test]
    fn neither_a_few_writes_nor_a_trickle_is_a_burst() {
        assert_eq!([is_burst(19, 0), is_burst(1000, 50), is_burst(1000, 10)], [false, false, true]);
    }
}
