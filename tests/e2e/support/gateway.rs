//! Gateway API's own CRDs, and its objects as JSON. The tests on real nodes and the benchmark use it too.

use anyhow::Result;
use berth_sandbox::GoModule;
use serde_json::{Value, json};

use super::manifests::{With, object};

const VERSION: &str = "gateway.networking.k8s.io/v1";
pub const GATEWAYS: &str = "gateway.networking.k8s.io/v1/gateways";
pub const TCP_ROUTES: &str = "gateway.networking.k8s.io/v1/tcproutes";
pub const GRANTS: &str = "gateway.networking.k8s.io/v1/referencegrants";

pub fn module() -> GoModule {
    GoModule(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nodes/conformance").into())
}

/// `channel` is `standard` or `experimental`.
pub fn crds(channel: &str, plurals: &[&str]) -> Result<String> {
    let folder = module().source("sigs.k8s.io/gateway-api")?.join("config/crd").join(channel);
    let read = |plural| std::fs::read_to_string(folder.join(format!("gateway.networking.k8s.io_{plural}.yaml")));
    Ok(plurals.iter().map(read).collect::<Result<Vec<_>, _>>()?.join("\n---\n"))
}

/// Those that Berth reads.
pub fn usual_crds() -> Result<String> {
    crds("standard", &["gatewayclasses", "gateways", "tcproutes", "udproutes", "referencegrants"])
}

pub fn class(name: &str, pool: &str) -> Value {
    let pool = json!({"group": "berth.dev", "kind": "BalancerPool", "name": pool});
    let spec = json!({"controllerName": "berth.dev/gateway", "parametersRef": pool});
    object(VERSION, "GatewayClass", name, spec).with(json!({"metadata": {"namespace": null}}))
}

/// `8000` or `8000/UDP` gives a listener named `tcp-8000` or `udp-8000`.
pub fn listener(text: &str) -> Value {
    let (port, protocol) = text.split_once('/').unwrap_or((text, "TCP"));
    let name = format!("{}-{port}", protocol.to_lowercase());
    json!({"name": name, "port": port.parse::<u16>().unwrap_or_default(), "protocol": protocol})
}

/// Of the class `berth`.
pub fn gateway(name: &str, listeners: impl IntoIterator<Item = Value>) -> Value {
    object(VERSION, "Gateway", name, json!({"gatewayClassName": "berth", "listeners": Vec::from_iter(listeners)}))
}

pub fn route(kind: &str, name: &str, parents: Value, backends: Value) -> Value {
    object(VERSION, kind, name, json!({"parentRefs": parents, "rules": [{"backendRefs": backends}]}))
}

/// To port 8000 of a Service.
pub fn tcp_route(name: &str, gateway: &str, service: &str) -> Value {
    route("TCPRoute", name, json!([{"name": gateway}]), json!([{"name": service, "port": 8000}]))
}

pub fn grant(name: &str, from: &str, service: Option<&str>) -> Value {
    let from = json!({"group": "gateway.networking.k8s.io", "kind": "TCPRoute", "namespace": from});
    let to = json!({"group": "", "kind": "Service"}).with(json!({"name": service}));
    object(VERSION, "ReferenceGrant", name, json!({"from": [from], "to": [to]}))
}
