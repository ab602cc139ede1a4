//! What LBCF's admission filled in. Berth needs none of it, but going back to LBCF does.

use serde_json::{Value, json};

use crate::api::lenient;
use crate::cluster::{Meta, Resource};
use crate::doors::lbcf::objects::{GroupSpec, Port};
use crate::doors::lbcf::rules;
use crate::doors::lbcf::served::Lbcf;

/// A JSON patch for the object of an admission `request`.
pub fn patch(lbcf: &Lbcf, resource: &Resource, meta: &Meta, request: &Value) -> Vec<Value> {
    let object = &request["object"];
    let set = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    // Berth's own edits of labels come here too. A default would turn one into a change of spec, for a driver to judge.
    let is_same_spec = object["spec"] == request["oldObject"]["spec"];
    if meta.terminating || !object["spec"].is_object() || is_same_spec && resource != lbcf.groups {
        Vec::new()
    } else if resource == lbcf.drivers {
        let mut hooks = object["spec"]["webhooks"].as_array().cloned().unwrap_or_default();
        for name in rules::HOOKS.into_iter().filter(|name| lbcf.is_new || *name != "healthz") {
            if hooks.iter().all(|hook| hook["name"] != name) {
                hooks.push(json!({"name": name}));
            }
        }
        for hook in hooks.iter_mut().filter_map(Value::as_object_mut) {
            hook.entry("timeout").or_insert("10s".into());
        }
        vec![set("/spec/webhooks", hooks.into())]
    } else if resource == lbcf.groups {
        let Ok(spec) = lenient::<GroupSpec>(object["spec"].clone()) else { return Vec::new() };
        let mut patch = vec![set("/metadata/labels", json!(lbcf.group_labels(&meta.labels, &spec)))];
        if !is_same_spec {
            patch.push(set("/spec", group(lbcf, &spec, object["spec"].clone())));
        }
        patch
    } else if request["operation"] != "CREATE" || meta.has_finalizer(&lbcf.balancer_finalizer()) {
        // A user takes the finalizer off to keep the real balancer, so no edit puts it back.
        Vec::new()
    } else {
        vec![set("/metadata/finalizers", json!([meta.finalizers.to_vec(), vec![lbcf.balancer_finalizer()]].concat()))]
    }
}

fn group(lbcf: &Lbcf, spec: &GroupSpec, mut raw: Value) -> Value {
    let port = |port: &Port| {
        let protocol = if port.protocol.is_empty() { "TCP" } else { &port.protocol };
        json!({(if lbcf.is_new { "port" } else { "portNumber" }): port.number(), "protocol": protocol})
    };
    if let Some((service, fields)) = spec.service.as_ref().zip(raw.get_mut("service").and_then(Value::as_object_mut)) {
        fields.insert("port".into(), port(&service.port));
    }
    if let Some((pods, fields)) = spec.backends.pods.as_ref().zip(raw.get_mut("pods").and_then(Value::as_object_mut)) {
        if lbcf.is_new {
            let mut ports = Vec::new();
            for port in pods.ports().map(port) {
                if !ports.contains(&port) {
                    ports.push(port);
                }
            }
            fields.remove("port");
            fields.insert("ports".into(), ports.into());
        } else {
            fields.extend(pods.port.as_ref().map(|given| ("port".into(), port(given))));
        }
    }
    if lbcf.is_new
        && let Some(fields) = raw.as_object_mut()
    {
        fields.remove("lbName");
        fields.insert("loadBalancers".into(), json!(spec.balancers()));
        if spec.backends.deregister_policy.is_empty() {
            fields.insert("deregisterPolicy".into(), "IfNotReady".into());
        }
    }
    raw
}
