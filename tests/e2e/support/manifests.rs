//! Objects, as JSON. Each has only what a test does not care about; [`With::with`] adds the rest.

use serde_json::{Value, json};

pub trait With {
    /// Merges `more` in, as a merge patch does.
    fn with(self, more: Value) -> Value;
}

impl With for Value {
    fn with(self, more: Value) -> Value {
        let (Value::Object(mut fields), Value::Object(added)) = (self, more.clone()) else { return more };
        for (key, value) in added {
            let merged = fields.remove(&key).unwrap_or_default().with(value);
            fields.extend((!merged.is_null()).then_some((key, merged)));
        }
        Value::Object(fields)
    }
}

/// `name` may be `namespace/name`.
pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

pub fn pool(name: &str, url: &str, more: Value) -> Value {
    let spec = json!({"driver": {"webhook": {"url": url}}, "create": {"max": 3}, "namespaces": ["*"]});
    object("berth.dev/v1alpha1", "BalancerPool", name, spec.with(more)).with(json!({"metadata": {"namespace": null}}))
}

/// Ports are written `8000` or `8000/UDP`.
fn ports(ports: &[&str], key: &str) -> Vec<Value> {
    let port = |text: &&str| {
        let (number, protocol) = text.split_once('/').unwrap_or((text, "TCP"));
        json!({"name": format!("{}-{number}", protocol.to_lowercase()), key: number.parse::<u16>().unwrap(), "protocol": protocol})
    };
    ports.iter().map(port).collect()
}

fn short(name: &str) -> &str {
    name.rsplit('/').next().unwrap()
}

/// A Service that selects the pods labelled with its name.
pub fn plain_service(name: &str, offered: &[&str]) -> Value {
    object("v1", "Service", name, json!({"selector": {"app": short(name)}, "ports": ports(offered, "port")}))
}

pub fn service(name: &str, pool: &str, offered: &[&str]) -> Value {
    plain_service(name, offered).with(annotated(json!({"berth.dev/pool": pool})))
}

pub fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

fn template(app: &str, offered: &[&str]) -> Value {
    let container = json!({"name": "app", "image": "app", "ports": ports(offered, "containerPort")});
    json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [container]}})
}

pub fn pod(name: &str, app: &str, offered: &[&str]) -> Value {
    object("v1", "Pod", name, json!({})).with(template(app, offered))
}

pub fn workload(kind: &str, name: &str, replicas: u32, offered: &[&str]) -> Value {
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": short(name)}}, "template": template(short(name), offered)});
    let set = json!({"serviceName": short(name), "podManagementPolicy": "Parallel"});
    object("apps/v1", kind, name, if kind == "StatefulSet" { spec.with(set) } else { spec })
}

pub fn claim(name: &str, pool: &str, service: &str, more: Value) -> Value {
    let spec = json!({"pool": pool, "target": {"kind": "Service", "name": service}});
    object("berth.dev/v1alpha1", "PortClaim", name, spec.with(more))
}

pub fn secret(name: &str, data: Value) -> Value {
    let metadata = json!({"namespace": berth_sandbox::NAMESPACE, "name": name});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
}
