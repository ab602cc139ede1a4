//! The CRDs. They keep unknown fields and take nulls, so that what LBCF stored stays whole.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use super::rules::{HOOKS, JUDGE_HOOK};
use crate::cluster::Resource;

fn text(description: &str) -> Value {
    json!({"type": "string", "nullable": true, "description": description})
}

fn matching(pattern: &str, description: &str) -> Value {
    json!({"type": "string", "nullable": true, "pattern": format!("^({pattern})$"), "description": description})
}

fn duration(description: &str) -> Value {
    matching(r"0|\+?(([0-9]+\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+", description)
}

fn number(minimum: u32, maximum: u32, description: &str) -> Value {
    json!({"type": "integer", "nullable": true, "minimum": minimum, "maximum": maximum, "description": description})
}

fn map(description: &str) -> Value {
    json!({"type": "object", "nullable": true, "additionalProperties": {"type": "string"}, "description": description})
}

fn list(items: Value, description: &str) -> Value {
    json!({"type": "array", "nullable": true, "items": items, "description": description})
}

fn names(description: &str) -> Value {
    list(json!({"type": "string"}), description)
}

fn object(required: &[&str], properties: Value) -> Value {
    let mut schema = json!({"type": "object", "nullable": true, "x-kubernetes-preserve-unknown-fields": true, "properties": properties});
    if !required.is_empty() {
        schema["required"] = json!(required);
    }
    schema
}

fn port(protocols: &str) -> Value {
    let port = number(0, 65535, "The port's number.");
    let older = number(0, 65535, "The older spelling of port.");
    object(
        &[],
        json!({"port": port, "portNumber": older, "protocol": matching(protocols, "TCP, the default, or UDP.")}),
    )
}

const POLICY: &str = "IfNotSucc calls the driver until it succeeds; Always keeps calling.";

fn ensure_policy() -> Value {
    object(&[], json!({"policy": text(POLICY), "minPeriod": duration("How often, from 30s; 1m by default.")}))
}

fn ensure_policy_of_bind() -> Value {
    let seconds = number(10, 1 << 30, "How often; 60 by default.");
    object(&[], json!({"policy": matching("|IfNotSucc|Always", POLICY), "resyncPeriodInSeconds": seconds}))
}

/// The fields that a group and a Bind share.
fn backends(protocols: &str) -> Value {
    let by_label = json!({"selector": map("The labels that a pod must have."), "except": names("Pods to leave out.")});
    let failure = text("The policy while the driver cannot judge: DoNothing, IfNotReady or IfNotRunning.");
    json!({
        "pods": object(&[], json!({
            "port": port(protocols), "ports": list(port(protocols), "Each is one backend for each pod."),
            "byLabel": object(&["selector"], by_label), "byName": names("Pods by name, instead of byLabel."),
        })),
        "parameters": map("Given to the driver with each backend."),
        "deregisterPolicy": matching("|IfNotReady|IfNotRunning|Webhook", "When a registered pod is removed."),
        "deregisterWebhook": object(&[], json!({"driverName": text("The driver that judges."), "failurePolicy": failure})),
    })
}

fn spec(kind: &str) -> Value {
    match kind {
        "LoadBalancerDriver" => {
            let name = matching(&format!("{}|{JUDGE_HOOK}", HOOKS.join("|")), "The hook.");
            let hook = object(&["name"], json!({"name": name, "timeout": duration("At most 1m; 10s by default.")}));
            let fields = json!({
                "driverType": matching("Webhook", "Always Webhook."), "url": text("Each hook is a POST to URL/HOOK."),
                "webhooks": list(hook, "Timeouts, by hook."),
                "acceptDryRunCall": {"type": "boolean", "nullable": true, "description": "Unused: a dry run calls no driver."},
                "secretName": text("A Secret in Berth's namespace, with a token, a ca.crt or both."),
            });
            object(&["driverType", "url"], fields)
        }
        "LoadBalancer" => {
            let fields = json!({
                "lbDriver": text("Its driver; one named lbcf-… is in kube-system."),
                "lbSpec": map("Tells the driver what to create. It cannot change."),
                "attributes": map("Settings that can change."), "ensurePolicy": ensure_policy(),
                "scope": names("The namespaces whose groups may use it, or * for all."),
            });
            object(&["lbDriver"], fields)
        }
        "BackendGroup" => {
            let mut fields = backends("|TCP|UDP");
            let service = json!({"name": text("A NodePort Service."), "port": port("|TCP|UDP"), "nodeSelector": map("Which nodes.")});
            fields["ensurePolicy"] = ensure_policy();
            fields["lbName"] = text("The older spelling of loadBalancers.");
            fields["loadBalancers"] = names("The LoadBalancers to register on.");
            fields["service"] = object(&["name", "port"], service);
            fields["static"] = names("Addresses that the driver takes as they are.");
            object(&[], fields)
        }
        "Bind" => {
            let mut fields = backends("|[tT][cC][pP]|[uU][dD][pP]");
            fields["ensurePolicy"] = ensure_policy_of_bind();
            let balancer = json!({
                "name": text("Unique in this Bind."), "driver": text("Its driver."),
                "spec": map("Tells the driver what to create."), "attributes": map("Settings that can change."),
            });
            fields["loadBalancers"] =
                list(object(&["name", "driver", "spec"], balancer), "The balancers that it owns.");
            object(&["loadBalancers", "pods"], fields)
        }
        _ => object(&[], json!({"lbName": text("Its balancer."), "lbDriver": text("Its balancer's driver.")})),
    }
}

pub fn define(resource: &Resource, is_new: bool) -> serde_json::Result<CustomResourceDefinition> {
    let holds = |kind| format!(".status.conditions[?(@.type==\"{kind}\")].status");
    let column = |name: &str, kind: &str, path: &str| json!({"name": name, "type": kind, "jsonPath": path});
    let (short, mut columns) = match resource.kind {
        "LoadBalancerDriver" => (
            Some("driver"),
            vec![column("URL", "string", ".spec.url"), column("Accepted", "string", &holds("Accepted"))],
        ),
        "LoadBalancer" => (
            Some("lb"),
            vec![column("Driver", "string", ".spec.lbDriver"), column("Created", "string", &holds("Created"))],
        ),
        "BackendGroup" => {
            let registered = column("Registered", "integer", ".status.registeredBackends");
            (Some("bg"), vec![column("Backends", "integer", ".status.backends"), registered])
        }
        "BackendRecord" => {
            let address = column("Address", "string", ".status.backendAddr");
            (
                Some("br"),
                vec![
                    column("Balancer", "string", ".spec.lbName"),
                    address,
                    column("Registered", "string", &holds("Registered")),
                ],
            )
        }
        _ => (None, Vec::new()),
    };
    columns.push(column("Age", "date", ".metadata.creationTimestamp"));
    let status = json!({"type": "object", "nullable": true, "x-kubernetes-preserve-unknown-fields": true});
    let schema = json!({
        "type": "object", "x-kubernetes-preserve-unknown-fields": true, "required": ["spec"],
        "properties": {"spec": spec(resource.kind), "status": status},
    });
    let kind = resource.kind;
    let short = if is_new { short.map(|name| [name]) } else { None };
    serde_json::from_value(json!({
        "metadata": {"name": resource.qualified()},
        "spec": {
            "group": resource.group, "scope": "Namespaced", "preserveUnknownFields": false,
            "names": {
                "kind": kind, "listKind": format!("{kind}List"), "plural": resource.plural,
                "singular": kind.to_lowercase(), "shortNames": short,
            },
            "versions": [{
                "name": resource.version, "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": schema}, "additionalPrinterColumns": columns,
            }],
        },
    }))
}
