//! Lists of conditions that other controllers add to as well.

use serde::Deserialize;
use serde_json::{Value, json};

use super::fields::items;
use crate::api::{Condition, Problem};
use crate::cluster::Meta;

pub const ACCEPTED: &str = "Accepted";
pub const PROGRAMMED: &str = "Programmed";
pub const RESOLVED_REFS: &str = "ResolvedRefs";
pub const SUPPORTED_VERSION: &str = "SupportedVersion";
/// Before the type of a condition that the specification does not have.
pub const OWN_PREFIX: &str = "berth.dev/";
const MAX_CONDITIONS: usize = 8;

/// The specification wants a message on every condition, and a true one's reason is its type.
pub fn of(kind: &str, outcome: Result<impl Into<String>, Problem>) -> Condition {
    outcome.map_or_else(|problem| problem.condition(kind), |message| Condition::new(kind, true, kind, message))
}

pub fn own(condition: Condition) -> Condition {
    Condition { kind: format!("{OWN_PREFIX}{}", condition.kind), ..condition }
}

fn is_berths(condition: &Value) -> bool {
    let kind = condition["type"].as_str().unwrap_or_default();
    [ACCEPTED, PROGRAMMED, RESOLVED_REFS, SUPPORTED_VERSION].contains(&kind) || kind.starts_with(OWN_PREFIX)
}

/// Berth's conditions in a list.
pub fn read(list: &Value) -> Vec<Condition> {
    items(list).filter(|it| is_berths(it)).filter_map(|it| Condition::deserialize(it).ok()).collect()
}

/// The list `old`, with `new` in the place of Berth's conditions. All others stay as and where they are.
pub fn merged(new: Vec<Condition>, old: &Value, meta: &Meta) -> Value {
    let mut new = Condition::follow(new, &read(old), meta.generation);
    new.truncate(MAX_CONDITIONS.saturating_sub(items(old).filter(|it| !is_berths(it)).count()));
    let mut all = Vec::new();
    for found in items(old) {
        match new.iter().position(|condition| found["type"] == condition.kind) {
            Some(position) => all.push(json!(new.remove(position))),
            None if is_berths(found) => {}
            None => all.push(found.clone()),
        }
    }
    all.into_iter().chain(new.iter().map(|condition| json!(condition))).collect()
}
