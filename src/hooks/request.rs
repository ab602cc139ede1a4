//! What Berth sends to a hook.

use std::sync::Arc;

use berth_actors::model::Attributes;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

/// A request. Whole objects are passed on as the text that they came in.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    #[serde(skip)]
    pub hook: &'static str,
    #[serde(flatten)]
    pub fields: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_backend: Option<Option<PodBackend>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_backend: Option<Option<ServiceBackend>>,
}

#[derive(Serialize)]
pub struct PodBackend {
    pub pod: Arc<RawValue>,
    pub port: Value,
    /// The address to use, where that is not the pod's first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<Arc<str>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceBackend {
    pub service: Arc<RawValue>,
    pub port: Value,
    pub node_name: Arc<str>,
    pub node_addresses: Value,
    /// The address to use, where that is not the node's first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<Arc<str>>,
}

/// Go sends an unset map as `null`.
pub fn map(map: &Attributes) -> Value {
    if map.is_empty() { Value::Null } else { json!(map) }
}

impl Request {
    pub fn new(hook: &'static str, fields: Value) -> Self {
        let mut fields = if let Value::Object(fields) = fields { fields } else { Map::new() };
        fields.insert("dryRun".into(), false.into());
        Self { hook, fields, pod_backend: None, service_backend: None }
    }

    /// A request that may be repeated, about the thing with this id.
    pub fn retried(hook: &'static str, id: &str, fields: Value) -> Self {
        let mut request = Self::new(hook, fields);
        request.fields.insert("recordID".into(), format!("{hook}({id})").into());
        request.fields.insert("retryID".into(), uuid::Uuid::new_v4().to_string().into());
        request
    }
}
