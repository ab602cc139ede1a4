//! What is wrong with a machine, and how its work waits for that to end.

use std::collections::BTreeSet;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;

/// What the API server says of a write among [`Faults::refused_writes`].
pub const REFUSAL: &str = "denied by the rig's policy";

/// A cut link is silent. What was under way goes on once it is mended, if its sender still waits.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub is_cut_from_api_server: bool,
    pub is_cut_from_peers: bool,
    /// Lists and watches of these plurals deliver nothing.
    pub late_kinds: BTreeSet<&'static str>,
    /// The most that a request or its answer is delayed, beyond the usual.
    pub network_delay: Duration,
    /// The most that a write to the log is delayed, beyond the usual.
    pub disk_delay: Duration,
    /// No append to the log ends.
    pub is_disk_stuck: bool,
    /// Each append to the log fails.
    pub is_disk_full: bool,
    /// The API server answers this many of a hundred requests with 429.
    pub throttled_percent: u8,
    /// The `Retry-After` of those answers, in seconds.
    pub retry_after: Option<u64>,
    /// Writes whose path has one of these get no answer.
    pub hanging_writes: BTreeSet<&'static str>,
    /// Writes whose path has one of these are refused, as by a policy or a quota.
    pub refused_writes: BTreeSet<&'static str>,
}

#[derive(Default)]
pub struct SharedFaults(Mutex<(Faults, Vec<Waker>)>);

impl SharedFaults {
    pub fn change(&self, change: impl FnOnce(&mut Faults)) {
        let (faults, waiting) = &mut *self.0.lock();
        change(faults);
        waiting.drain(..).for_each(Waker::wake);
    }

    pub fn read<T>(&self, read: impl FnOnce(&Faults) -> T) -> T {
        read(&self.0.lock().0)
    }

    pub fn poll_while(&self, context: &Context, is_in_the_way: impl Fn(&Faults) -> bool) -> Poll<()> {
        let (faults, waiting) = &mut *self.0.lock();
        if !is_in_the_way(faults) {
            return Poll::Ready(());
        }
        waiting.push(context.waker().clone());
        Poll::Pending
    }

    pub async fn wait_while(&self, is_in_the_way: impl Fn(&Faults) -> bool) {
        std::future::poll_fn(|context| self.poll_while(context, &is_in_the_way)).await;
    }

    /// Waits for a random time. It is never zero, so that a loop of requests cannot stop the clock.
    pub async fn delay(&self, most: impl Fn(&Faults) -> Duration) {
        const USUAL_MILLIS: u64 = 3;
        let most = most(&self.0.lock().0).as_millis() as u64;
        tokio::time::sleep(Duration::from_millis(fastrand::u64(1..=USUAL_MILLIS + most))).await;
    }
}
