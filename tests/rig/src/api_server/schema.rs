//! What a CRD's schema does to an object: it drops unknown fields, and fills in defaults.

use serde_json::Value;

pub fn conform(object: &mut Value, schema: &Value) {
    let outside = ["apiVersion", "kind", "metadata"].map(|field| (field, object[field].take()));
    conform_part(object, schema);
    for (field, value) in outside {
        object[field] = value;
    }
}

fn conform_part(value: &mut Value, schema: &Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| conform_part(item, &schema["items"])),
        Value::Object(fields) => {
            let keeps_unknown = schema["x-kubernetes-preserve-unknown-fields"] == true;
            let schema_of = |field: &str| schema["properties"].get(field).or(schema.get("additionalProperties"));
            fields.retain(|field, value| match schema_of(field) {
                Some(schema) => !value.is_null() || schema["nullable"] == true,
                None => keeps_unknown,
            });
            for (field, schema) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = schema.get("default") {
                    fields.entry(field).or_insert_with(|| default.clone());
                }
            }
            for (field, value) in fields {
                if let Some(schema) = schema_of(field) {
                    conform_part(value, schema);
                }
            }
        }
        _ => {}
    }
}
