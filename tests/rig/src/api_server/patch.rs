//! Merge patches, strategic patches and server-side apply.

use serde_json::{Map, Value};

use super::json::{items, remove};

pub fn merge(object: &mut Value, patch: &Value) {
    merge_with(object, patch, false);
}

/// A merge patch in which conditions merge by their types.
pub fn merge_strategically(object: &mut Value, patch: &Value) {
    merge_with(object, patch, true);
}

fn merge_with(object: &mut Value, patch: &Value, merges_conditions: bool) {
    let Some(patch) = patch.as_object() else { return *object = patch.clone() };
    if !object.is_object() {
        *object = Map::new().into();
    }
    for (field, value) in patch {
        if value.is_null() {
            remove(object, field);
        } else if merges_conditions && field == "conditions" {
            object[field] = apply_list(&object[field], &Value::Null, value, |condition| condition["type"].clone());
        } else {
            merge_with(&mut object[field], value, merges_conditions);
        }
    }
}

/// Sets what `new` has, and removes what only `last` had, unless someone else has changed that since.
pub fn apply(object: &mut Value, last: &Value, new: &Value, is_built_in: bool) {
    let Some(new_fields) = new.as_object() else { return *object = new.clone() };
    if !object.is_object() {
        *object = Map::new().into();
    }
    let dropped = last.as_object().into_iter().flatten().filter(|(field, _)| new[field].is_null());
    for (field, last) in dropped {
        if let Some(found) = object.get_mut(field).filter(|found| found.is_object() && !is_atomic(field, is_built_in)) {
            apply(found, last, &Map::new().into(), is_built_in);
        }
        if has_only_gained_defaults(&object[field], last) || object[field].as_object().is_some_and(Map::is_empty) {
            remove(object, field);
        }
    }
    for (field, value) in new_fields.iter().filter(|(_, value)| !value.is_null()) {
        match key_of_items(field, is_built_in) {
            Some(key) => object[field] = apply_list(&object[field], &last[field], value, key),
            None if is_atomic(field, is_built_in) => object[field] = value.clone(),
            None => apply(&mut object[field], &last[field], value, is_built_in),
        }
    }
}

/// The items of a list count as unchanged if they only have more fields.
fn has_only_gained_defaults(found: &Value, applied: &Value) -> bool {
    let (Some(found), Some(applied)) = (found.as_array(), applied.as_array()) else { return found == applied };
    let is_kept = |(found, applied): (&Value, &Value)| match applied.as_object() {
        Some(fields) => fields.iter().all(|(field, value)| has_only_gained_defaults(&found[field], value)),
        None => found == applied,
    };
    found.len() == applied.len() && found.iter().zip(applied).all(is_kept)
}

fn is_atomic(field: &str, is_built_in: bool) -> bool {
    is_built_in && field == "selector"
}

/// What tells the items of a list apart, if they merge. Other lists are replaced.
fn key_of_items(field: &str, is_built_in: bool) -> Option<fn(&Value) -> Value> {
    match field {
        "finalizers" => Some(Value::clone),
        "ownerReferences" => Some(|owner| owner["uid"].clone()),
        "containers" if is_built_in => Some(|container| container["name"].clone()),
        "ports" if is_built_in => Some(|port| {
            let protocol = port["protocol"].as_str().unwrap_or("TCP").into();
            Value::Array(vec![port["port"].clone(), port["containerPort"].clone(), protocol])
        }),
        _ => None,
    }
}

/// The applied items come in their own order, and the others keep their places among them.
fn apply_list(found: &Value, last: &Value, new: &Value, key: fn(&Value) -> Value) -> Value {
    let find = |list: &Value, item: &Value| items(list).find(|other| key(other) == key(item)).cloned();
    let merge = |item: &Value| {
        let mut present = find(found, item).unwrap_or_default();
        apply(&mut present, &find(last, item).unwrap_or_default(), item, true);
        present
    };
    let mut waiting: Vec<_> = items(new).collect();
    let mut merged = Vec::new();
    for item in items(found) {
        if let Some(place) = waiting.iter().position(|applied| key(applied) == key(item)) {
            merged.extend(waiting.drain(..=place).map(merge));
        } else if find(new, item).is_none() && find(last, item).is_none() {
            merged.push(item.clone());
        }
    }
    merged.extend(waiting.into_iter().map(merge));
    merged.into()
}
