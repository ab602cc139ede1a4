//! Reading JSON that a Go program may have written.

use serde::de::DeserializeOwned;

/// Decodes as Go does, where `null` anywhere is the zero value.
pub fn lenient<T: DeserializeOwned>(mut value: serde_json::Value) -> Result<T, String> {
    drop_nulls(&mut value);
    serde_path_to_error::deserialize(value).map_err(|error| error.to_string())
}

/// Removes every field that is `null`, at any depth.
pub fn drop_nulls(value: &mut serde_json::Value) {
    match value {
        serde_json::Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        serde_json::Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
