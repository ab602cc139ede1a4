//! Short ways to read and change an object.

use serde_json::Value;

/// Empty unless it is a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty unless it is a list.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Sets a field that is absent.
pub fn default(object: &mut Value, field: &str, value: impl Into<Value>) {
    if object[field].is_null() {
        object[field] = value.into();
    }
}

/// Makes a field what it is in `source`, even if that is absent.
pub fn copy_field(source: &Value, object: &mut Value, field: &str) {
    match source.get(field) {
        Some(value) => object[field] = value.clone(),
        None => remove(object, field),
    }
}

pub fn remove(object: &mut Value, field: &str) {
    if let Some(fields) = object.as_object_mut() {
        fields.remove(field);
    }
}

/// The items of a list, to change. It adds no field.
pub fn items_mut<'a>(object: &'a mut Value, field: &str) -> impl Iterator<Item = &'a mut Value> {
    object.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten()
}
