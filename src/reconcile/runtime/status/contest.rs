//! Writes that another controller keeps undoing. Answering each at once would flood the API server.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use berth_actors::model::ObjectRef;
use parking_lot::Mutex;
use tokio::time::Instant;

/// How often a value is put back at once, as after an edit by hand.
const PROMPT_REPEATS: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Contests(Mutex<HashMap<ObjectRef, Written>>);

/// The last value that was written to one object.
struct Written {
    digest: u64,
    at: Instant,
    repeats: u32,
}

impl Written {
    /// How long after `at` it may be written again, once it is contested.
    fn pause(&self) -> Option<Duration> {
        let doublings = self.repeats.checked_sub(PROMPT_REPEATS)?;
        Some(FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_PAUSE))
    }
}

fn digest(value: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl Contests {
    /// How long to wait before writing `value` once more. A new value never waits.
    pub fn wait_before(&self, object: &ObjectRef, value: &str) -> Option<Duration> {
        let all = self.0.lock();
        let last = all.get(object).filter(|last| last.digest == digest(value))?;
        last.pause()?.checked_sub(last.at.elapsed())
    }

    pub fn is_contested(&self, object: &ObjectRef) -> bool {
        self.0.lock().get(object).is_some_and(|last| last.pause().is_some())
    }

    pub fn note_write(&self, object: &ObjectRef, value: &str) {
        let (mut all, digest) = (self.0.lock(), digest(value));
        let same = all.get(object).filter(|last| last.digest == digest && last.at.elapsed() < LONGEST_PAUSE * 2);
        let repeats = same.map_or(0, |last| last.repeats.saturating_add(1));
        all.insert(object.clone(), Written { digest, at: Instant::now(), repeats });
    }

    pub fn forget(&self, object: &ObjectRef) {
        self.0.lock().remove(object);
    }
}
