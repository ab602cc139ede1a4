//! Backing off from any field that another controller keeps putting back. It shows as the same write, again and again.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use berth_actors::model::ObjectRef;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use crate::cluster::{ApiError, EVENTS, Write};

/// So many in a row may be a person's edits.
const PROMPT_REPEATS: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A write that has stayed for this long is forgotten.
const MEMORY: Duration = Duration::from_secs(120);
/// These differ between two writes that say the same.
const INCIDENTAL: [&str; 2] = ["resourceVersion", "lastTransitionTime"];
/// HTTP's "Locked".
const CONTESTED: u16 = 423;

/// An object, and whether the write goes to its status.
type Place = (ObjectRef, bool);

#[derive(Default)]
pub struct Repeats(Mutex<State>);

#[derive(Default)]
struct State {
    last: HashMap<Place, Last>,
    tidied: Option<Instant>,
}

struct Last {
    content: u64,
    at: Instant,
    repeats: u32,
}

impl Last {
    fn pause(&self) -> Duration {
        let doublings = self.repeats.checked_sub(PROMPT_REPEATS);
        doublings.map_or(Duration::ZERO, |count| Duration::from_secs(2_u64.saturating_pow(count)).min(LONGEST_PAUSE))
    }
}

impl Repeats {
    /// Runs `send`, unless the same write has just been undone too often.
    pub async fn pace<T>(&self, write: &Write, send: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        if *write.resource == EVENTS || write.body.is_null() {
            return send.await;
        }
        let place = (write.object.clone(), write.is_status);
        let mut hasher = DefaultHasher::new();
        hash_content(&write.body, &mut hasher);
        let content = hasher.finish();

        let mut repeats = 0;
        if let Some(last) =
            self.0.lock().last.get(&place).filter(|it| it.content == content && it.at.elapsed() < MEMORY)
        {
            if last.at.elapsed() < last.pause() {
                return Err(ApiError::new(
                    CONTESTED,
                    "something else keeps undoing it, so Berth repeats it only slowly",
                ));
            }
            repeats = last.repeats + 1;
        }
        let reply = send.await?;
        self.0.lock().note(place, Last { content, at: Instant::now(), repeats });
        Ok(reply)
    }
}

impl State {
    fn note(&mut self, place: Place, write: Last) {
        if self.tidied.is_none_or(|tidied| tidied.elapsed() > MEMORY) {
            self.last.retain(|_, last| last.at.elapsed() < MEMORY);
            self.last.shrink_to_fit();
            self.tidied = Some(Instant::now());
        }
        self.last.insert(place, write);
    }
}

fn hash_content(value: &Value, hasher: &mut impl Hasher) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| hash_content(item, hasher)),
        Value::Object(fields) => {
            for (name, field) in fields.iter().filter(|(name, _)| !INCIDENTAL.contains(&name.as_str())) {
                name.hash(hasher);
                hash_content(field, hasher);
            }
        }
        plain => plain.hash(hasher),
    }
}
