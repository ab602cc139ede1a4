//! The defaults of Kubernetes' own kinds, as far as Berth or a test reads them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::json::{default, items_mut, remove, text};
use super::kinds::Kind;
use super::refusal::Refusal;
use super::services;
use super::state::State;

/// `old` is null for a new object.
pub fn complete(state: &mut State, kind: &Kind, old: &Value, object: &mut Value) -> Result<(), Refusal> {
    if !kind.is("CustomResourceDefinition") {
        drop_empty(object);
    }
    match kind.name.as_str() {
        "Service" => services::complete(state, old, object)?,
        "Pod" => complete_pod(object),
        "Secret" => complete_secret(object),
        "EndpointSlice" => items_mut(object, "ports").for_each(|port| {
            default(port, "protocol", "TCP");
            default(port, "name", "");
        }),
        "StatefulSet" | "Deployment" => default(&mut object["spec"], "replicas", 1),
        "Namespace" => {
            object["metadata"]["labels"]["kubernetes.io/metadata.name"] = object["metadata"]["name"].clone();
            default(object, "status", json!({"phase": "Active"}));
        }
        "CustomResourceDefinition" => {
            object["status"] = json!({"conditions": [{"type": "Established", "status": "True"}]});
        }
        _ => {}
    }
    Ok(())
}

/// Go leaves out an empty list or map, but not an empty struct.
pub fn drop_empty(value: &mut Value) {
    const MAPS: [&str; 4] = ["labels", "annotations", "selector", "data"];
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_empty),
        Value::Object(fields) => fields.retain(|field, value| {
            drop_empty(value);
            match value {
                Value::Null => false,
                Value::Array(items) => !items.is_empty(),
                Value::Object(fields) => !fields.is_empty() || !MAPS.contains(&field.as_str()),
                _ => true,
            }
        }),
        _ => {}
    }
}

fn complete_pod(pod: &mut Value) {
    default(&mut pod["spec"], "terminationGracePeriodSeconds", 30);
    for container in items_mut(&mut pod["spec"], "containers") {
        items_mut(container, "ports").for_each(|port| default(port, "protocol", "TCP"));
    }
    let status = &mut pod["status"];
    default(status, "phase", "Pending");
    let first = status.pointer("/podIPs/0/ip").cloned().unwrap_or_default();
    if status["podIP"].is_null() && !first.is_null() {
        status["podIP"] = first;
    } else if status["podIP"] != first {
        status["podIPs"] = json!([{"ip": status["podIP"]}]);
    }
}

fn complete_secret(secret: &mut Value) {
    default(secret, "type", "Opaque");
    let plain = secret["stringData"].take();
    remove(secret, "stringData");
    for (key, value) in plain.as_object().into_iter().flatten() {
        secret["data"][key] = BASE64_STANDARD.encode(text(value)).into();
    }
}
