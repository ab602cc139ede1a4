//! What a write does to a Service, in the words of its record.

use berth_actors::model::{ObjectRef, Rewrite};
use serde_json::Value;

use super::due::Due;

/// A record names no more ports than this.
const MOST_PORTS: usize = 20;

impl Due {
    /// `None` if it writes nothing.
    pub(super) fn rewrite(&self) -> Option<(ObjectRef, Rewrite)> {
        match self {
            Self::Create(service, _) => Some((service.clone(), Rewrite::Created)),
            Self::Patch(meta, patch) | Self::PatchAndWarn { meta, patch, .. } => {
                Some((meta.object.clone(), Rewrite::Changed(fields_of(patch))))
            }
            Self::Delete(meta) => Some((meta.object.clone(), Rewrite::Deleted)),
            Self::FinishMove(_) | Self::AwaitFinalizer(..) | Self::Wait { .. } => None,
        }
    }
}

/// Of annotations it gives only the keys, since a value can be long or private.
fn fields_of(patch: &Value) -> Vec<String> {
    let entries = |map: &Value| map.as_object().cloned().unwrap_or_default();
    let mut fields = Vec::new();
    for (name, value) in entries(&patch["spec"]) {
        fields.push(match value {
            Value::Null => format!("removed {name}"),
            Value::String(text) => format!("set {name} to {text}"),
            Value::Array(ports) if name == "ports" => format!("set ports to {}", numbers(&ports)),
            _ => format!("set {name}"),
        });
    }
    for (key, value) in entries(&patch["metadata"]["annotations"]) {
        fields.push(format!("{} the annotation {key}", if value.is_null() { "removed" } else { "set" }));
    }
    let others = entries(&patch["metadata"]).into_iter().filter(|(name, _)| name != "annotations");
    fields.extend(others.map(|(name, _)| format!("set {name}")));
    fields
}

fn numbers(ports: &[Value]) -> String {
    let numbers: Vec<_> = ports.iter().take(MOST_PORTS).map(|port| port["port"].to_string()).collect();
    numbers.join(", ") + if ports.len() > MOST_PORTS { " and more" } else { "" }
}
