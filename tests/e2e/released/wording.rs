//! `diff` and `replay` describe a port in words. Version 0.1.0 listed five of its facts among the driver's
//! settings, and each now has a clause of its own.

use crate::support::*;

/// The facts' old keys, in the order of today's clauses.
const KEYS: [&str; 5] =
    ["pinnedTargetPort", "berth.dev/address", "berth.dev/pools", "berth.dev/number", "berth.dev/stay"];

/// Puts the changes of a recorded answer into today's words.
pub fn reword_changes(recorded: &mut Value) {
    let Some(Value::Array(changes)) = recorded.get_mut("changes") else { return };
    for change in changes {
        for side in ["before", "after"] {
            if let Value::String(text) = &mut change[side] {
                *text = reword(text);
            }
        }
    }
}

/// The manual lets a record's sentence change, and a pool's description now has its source ranges.
pub fn set_wording_aside(recorded: &mut Value, today: &mut Value) {
    for answer in [recorded, today] {
        remove_sentences(answer);
        let Some(Value::Array(changes)) = answer.get_mut("changes") else { continue };
        for change in changes {
            for side in ["before", "after"] {
                if let Value::String(text) = &mut change[side] {
                    let is_range = |part: &&str| part.trim_start_matches("only for ").parse::<ipnet::IpNet>().is_ok();
                    *text = text.split(", ").filter(|part| !is_range(part)).collect::<Vec<_>>().join(", ");
                }
            }
        }
    }
}

fn remove_sentences(answer: &mut Value) {
    match answer {
        Value::Object(record) if record.contains_key("kind") && record.contains_key("seq") => {
            assert!(record.remove("message").is_some_and(|message| message != ""), "{record:?}");
        }
        Value::Object(fields) => fields.values_mut().for_each(remove_sentences),
        Value::Array(items) => items.iter_mut().for_each(remove_sentences),
        _ => {}
    }
}

fn reword(text: &str) -> String {
    let has_old_key = |part: &str| KEYS.iter().any(|key| part.contains(&format!("{key}=")));
    let parts = text.split(", ").flat_map(|part| if has_old_key(part) { clauses(part) } else { vec![part.into()] });
    parts.collect::<Vec<_>>().join(", ")
}

/// The driver's own settings, if there are any, and then a clause for each fact.
fn clauses(settings: &str) -> Vec<String> {
    let pairs: Vec<_> = settings.split(' ').map(|pair| pair.split_once('=').unwrap()).collect();
    let own = pairs.iter().filter(|(key, _)| !KEYS.contains(key)).map(|(key, value)| format!("{key}={value}"));
    let mut clauses = vec![own.collect::<Vec<_>>().join(" ")];
    clauses.retain(|own| !own.is_empty());
    for key in KEYS {
        clauses.extend(pairs.iter().find(|(found, _)| *found == key).map(|(_, value)| clause(key, value)));
    }
    clauses
}

fn clause(key: &str, value: &str) -> String {
    match (key, value) {
        ("pinnedTargetPort", "0") => "targetPort pinned to its public number".into(),
        ("pinnedTargetPort", _) => format!("targetPort pinned to {value}"),
        ("berth.dev/address", _) => format!("only at {value}"),
        ("berth.dev/pools", _) => format!("in pools {}", value.replace(',', " and ")),
        ("berth.dev/number", _) => format!("with {value} as its chosen number"),
        _ => "spared by drains".into(),
    }
}
