//! clb-controller's CRDs, in the form that current API servers take.

use std::ops::RangeInclusive;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use super::api::{APP_NODES, APP_SERVICES, CLOUD_LISTENERS, INGRESSES, NAME_LABEL};
use super::rules::{HTTP_CODE, INTERVAL, MAX_TEXT, PORT, SESSION_TIME, STRATEGIES, THRESHOLD, TIMEOUT, WEIGHT};
use super::tls::MODES;
use crate::cluster::Resource;

pub fn all() -> Vec<CustomResourceDefinition> {
    let column = |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path});
    let columns = json!([
        column("Pool", &format!(".metadata.labels.{}", NAME_LABEL.replace('.', "\\."))),
        column("Status", ".status.status"),
        column("Message", ".status.message"),
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]);
    // Other programs write these, so nothing of them is pruned.
    let foreign = |resource, about: &str| {
        let any = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        crd(resource, described(about, object(json!({"spec": any, "status": any}))), Value::Null)
    };
    let crds = [
        crd(&INGRESSES, ingress(), columns),
        foreign(&APP_SERVICES, "A service outside Kubernetes' own discovery. It selects AppNodes by their labels."),
        foreign(&APP_NODES, "One instance of an AppSvc."),
        foreign(&CLOUD_LISTENERS, "clb-controller's record of a listener. Berth reads it to adopt the listener."),
    ];
    crds.into_iter().filter_map(|crd| serde_json::from_value(crd).ok()).collect()
}

fn crd(resource: &Resource, schema: Value, columns: Value) -> Value {
    let version = json!({
        "name": resource.version, "served": true, "storage": true,
        "schema": {"openAPIV3Schema": schema}, "additionalPrinterColumns": columns,
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": resource.qualified()},
        "spec": {
            "group": resource.group, "scope": "Namespaced", "versions": [version],
            "names": {"kind": resource.kind, "plural": resource.plural, "singular": resource.id},
        },
    })
}

fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

fn described(description: &str, mut schema: Value) -> Value {
    schema["description"] = description.into();
    schema
}

fn text(description: &str) -> Value {
    json!({"type": "string", "description": description})
}

fn ingress() -> Value {
    let lists = |is_range| {
        let list = |protocol| json!({"type": "array", "items": rule(protocol, is_range)});
        object(json!({"tcp": list("tcp"), "udp": list("udp"), "http": list("http"), "https": list("https")}))
    };
    let mut spec = lists(false);
    spec["properties"]["statefulset"] =
        described("Rules that give each pod of a StatefulSet its own ports.", lists(true));
    let status = object(json!({
        "status": text("Normal or Abnormal."),
        "message": text("What is wrong, or which settings the driver does not enforce."),
        "lastUpdateTime": {"type": "string", "nullable": true},
    }));
    let about = format!("Rules for exact ports, on the pool that the label {NAME_LABEL} names.");
    described(&about, object(json!({"spec": spec, "status": status})))
}

/// As in clb-controller's own CRD, a StatefulSet's rule is not held to the ranges: programs write
/// its unused fields as zeros. The controller checks both kinds.
fn rule(protocol: &str, is_range: bool) -> Value {
    let limited = |mut schema: Value, limits: Value| {
        if !is_range {
            for (key, limit) in limits.as_object().into_iter().flatten() {
                schema[key] = limit.clone();
            }
        }
        schema
    };
    let integer = |description: &str| json!({"type": "integer", "description": description});
    let number = |description, range: RangeInclusive<i64>| {
        limited(integer(description), json!({"minimum": range.start(), "maximum": range.end()}))
    };
    let short = |description| limited(text(description), json!({"minLength": 1, "maxLength": MAX_TEXT}));
    let weight = object(json!({
        "labelSelector": {"type": "object", "additionalProperties": {"type": "string"}},
        "weight": number("The weight of backends with these labels. Others weigh 10.", WEIGHT),
    }));
    let policy = object(json!({
        "strategy": limited(text("How connections are shared among backends."), json!({"enum": STRATEGIES})),
        "backendWeights": {"type": "array", "items": weight},
    }));
    let mut rule = object(json!({
        "serviceName": text("A Service's name, or in a statefulset rule a StatefulSet's spec.serviceName."),
        "namespace": text("Its namespace."),
        "clbPort": number("The port on the balancer.", PORT),
        "servicePort": number("The Service's port.", PORT),
        "sessionTime": number("Seconds for which a client keeps its backend. Off unless given.", SESSION_TIME),
        "lbPolicy": limited(policy, json!({"required": ["strategy"]})),
        "healthCheck": object(json!({
            "enabled": {"type": "boolean", "description": "A block without this turns health checks off."},
            "timeout": number("Seconds to wait for an answer; 2 unless given.", TIMEOUT),
            "intervalTime": number("Seconds between probes; 5 unless given.", INTERVAL),
            "healthNum": number("Successes in a row that make a backend healthy; 3 unless given.", THRESHOLD),
            "unHealthNum": number("Failures in a row that make a backend unhealthy; 3 unless given.", THRESHOLD),
            "httpCode": number("The healthy answers: a sum of 1, 2, 4, 8 and 16, for 1xx to 5xx.", HTTP_CODE),
            "httpCheckPath": short("The path to probe; / unless given."),
        })),
    }));
    let fields = &mut rule["properties"];
    let mut required = vec!["serviceName", "namespace", "clbPort", "servicePort"];
    if protocol.starts_with("http") {
        fields["host"] = short("The host name to match.");
        fields["path"] = short("The path prefix to match.");
        required.extend(["host", "path"]);
        fields["tls"] = object(json!({
            "mode": limited(text("Whether clients need a certificate too."), json!({"enum": MODES})),
            "certId": text("A certificate that the driver knows. Or give the three certServer fields."),
            "certServerName": text("A name for the inline certificate."),
            "certServerKey": text("Its private key, in PEM."),
            "certServerContent": text("Its chain, in PEM."),
            "certCaId": text("For mutual: a CA that the driver knows. Or give the next two fields."),
            "certClientCaName": text("A name for the inline CA."),
            "certCilentCaContent": text("The CA's certificate, in PEM. The misspelling is clb-controller's."),
        }));
    }
    if is_range {
        fields["startPort"] = integer("Ordinal n has the ports from startPort + n × segmentLength.");
        fields["startIndex"] = integer("The first ordinal; 0 unless given.");
        fields["endIndex"] = integer("The last ordinal, inclusive; 0 unless given.");
        fields["segmentLength"] = integer("The ports of each pod; 1 unless given.");
        required = vec!["startPort"];
    }
    rule["required"] = json!(required);
    rule
}
