//! Writes that another controller keeps undoing. Answering each at once would flood the API server.

use std::collections::HashMap;
use std::time::Duration;

use berth_actors::model::ObjectRef;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::support::Backoff;

/// How often a value is put back at once, as after an edit by hand.
const PROMPT_REPEATS: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Contests(Mutex<HashMap<ObjectRef, Written>>);

/// The last value that was written to one object.
struct Written {
    value: Box<str>,
    at: Instant,
    repeats: u32,
    backoff: Backoff,
    /// How long after `at` it may be written again, once it is contested.
    pause: Option<Duration>,
}

impl Written {
    fn new(value: &str) -> Self {
        let backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        Self { value: value.into(), at: Instant::now(), repeats: 0, backoff, pause: None }
    }

    fn repeat(&mut self) {
        self.at = Instant::now();
        self.repeats += 1;
        self.pause = (self.repeats >= PROMPT_REPEATS).then(|| self.backoff.next_pause());
    }
}

impl Contests {
    /// How long to wait before writing `value` once more. A new value never waits.
    pub fn wait_before(&self, object: &ObjectRef, value: &str) -> Option<Duration> {
        let all = self.0.lock();
        let last = all.get(object).filter(|last| *last.value == *value)?;
        last.pause?.checked_sub(last.at.elapsed())
    }

    pub fn is_contested(&self, object: &ObjectRef) -> bool {
        self.0.lock().get(object).is_some_and(|last| last.pause.is_some())
    }

    pub fn note_write(&self, object: &ObjectRef, value: &str) {
        let mut all = self.0.lock();
        match all.get_mut(object).filter(|last| *last.value == *value && last.at.elapsed() < LONGEST_PAUSE * 2) {
            Some(last) => last.repeat(),
            None => {
                all.insert(object.clone(), Written::new(value));
            }
        }
    }

    pub fn forget(&self, object: &ObjectRef) {
        self.0.lock().remove(object);
    }
}
