//! The same requests go to the simulated API server and to the real one, which must answer alike.

mod reads;
mod script;
mod services;
mod writes;

use self::script::answers_alike;
use crate::support::manifests::*;
use crate::support::*;

const CLAIMS: &str = "/apis/berth.dev/v1alpha1/namespaces/default/portclaims";
const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const PODS: &str = "/api/v1/namespaces/default/pods";
const SERVICES: &str = "/api/v1/namespaces/default/services";

fn config_map(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}, "data": {"a": "1"}})
}

fn metadata(fields: Value) -> Value {
    json!({"metadata": fields})
}

/// The query of a watch that starts after this version of an object.
fn since(object: &Value) -> String {
    format!("resourceVersion={}", object["metadata"]["resourceVersion"].as_str().unwrap())
}
