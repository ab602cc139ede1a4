//! What a pool's webhook is not told of a Pod. It needs an address, and these parts often hold passwords.

use std::sync::Arc;

use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];
/// A lifecycle hook is a command too.
const CONTAINER_FIELDS: [&str; 5] = ["env", "envFrom", "command", "args", "lifecycle"];
const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];
/// Besides those that are called `last-applied`, tools keep a copy of the whole manifest in these.
const MANIFEST_ANNOTATIONS: [&str; 2] = ["kapp.k14s.io/original", "objectset.rio.cattle.io/applied"];

pub(super) fn redacted(pod: &RawValue) -> serde_json::Result<Arc<RawValue>> {
    let mut pod: Value = serde_json::from_str(pod.get())?;
    remove(&mut pod, "/metadata", "managedFields");
    if let Some(Value::Object(annotations)) = pod.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| !key.contains("last-applied") && !MANIFEST_ANNOTATIONS.contains(&key.as_str()));
    }
    for list in CONTAINER_LISTS {
        if let Some(Value::Array(containers)) = pod.pointer_mut(&format!("/spec/{list}")) {
            containers.iter_mut().for_each(redact_container);
        }
    }
    Ok(to_raw_value(&pod)?.into())
}

/// A probe keeps its port and path, from which a driver may make a health check.
fn redact_container(container: &mut Value) {
    for field in CONTAINER_FIELDS {
        remove(container, "", field);
    }
    for probe in PROBES {
        remove(container, &format!("/{probe}"), "exec");
        remove(container, &format!("/{probe}/httpGet"), "httpHeaders");
    }
}

fn remove(value: &mut Value, pointer: &str, field: &str) {
    if let Some(Value::Object(fields)) = value.pointer_mut(pointer) {
        fields.remove(field);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_container_for_debugging_is_redacted_too() {
        let pod = json!({"spec": {"ephemeralContainers": [{"name": "debug", "args": ["--password=s3cret"]}]}});
        let told = redacted(&to_raw_value(&pod).unwrap()).unwrap();
        assert_eq!(told.get(), r#"{"spec":{"ephemeralContainers":[{"name":"debug"}]}}"#);
    }
}
