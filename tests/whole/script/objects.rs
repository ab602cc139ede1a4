//! The objects that users write, and the values in them that the checkers look for.

use std::time::Duration;

use crate::support::manifests::*;
use crate::support::*;

/// The first two have a webhook driver, and the last has the `service` driver.
pub const POOLS: [&str; 3] = ["east", "west", "north"];
/// Its driver enforces no setting.
pub const LAX_POOL: &str = POOLS[1];
pub const SERVICE_POOL: &str = POOLS[2];
/// The balancer of the first pool that was there before Berth. It is its id and its address.
pub const EXISTING: &str = "192.0.2.1";
pub const COOLDOWN: Duration = Duration::from_secs(2);
pub const POOL_RANGE: &str = "198.51.100.0/24";
pub const CLAIM_RANGE: &str = "198.51.100.0/25";
pub const DRIVER_TOKEN: &str = "the-drivers-token";
pub const POD_PASSWORD: &str = "a-pods-password";
pub const READINESS_GATE: &str = "berth.dev/registered";
/// What each typo puts in an annotation.
pub const TYPO: &str = "eats";
/// Stands for the driver's URL, which differs from run to run.
pub const DRIVER_URL: &str = "the driver's URL";
/// Every pod, Service and written claim has this TCP port.
pub const APP_PORT: u16 = 8000;
/// Every Gateway has this one.
pub const GATEWAY_PORT: u16 = 7000;

pub const LBCF_BALANCERS: &str = "lbcf.tkestack.io/v1beta1/loadbalancers";
pub const LBCF_RECORDS: &str = "lbcf.tkestack.io/v1beta1/backendrecords";
pub const LBCF_GROUPS: &str = "lbcf.tkestack.io/v1beta1/backendgroups";

pub fn first_objects() -> Vec<Value> {
    let driver = json!({"driverType": "Webhook", "url": DRIVER_URL, "secretName": "driver"});
    let mut objects = vec![
        secret("driver", json!({"token": DRIVER_TOKEN})),
        lbcf_object("LoadBalancerDriver", "kube-system/lbcf-driver", driver),
        gateway::class("berth", POOLS[1]),
    ];
    objects.extend(POOLS.map(|name| pool_with(name, false, 5)));
    objects
}

pub fn pool_with(name: &str, is_restricted: bool, max_listeners: u32) -> Value {
    let common = json!({
        "driver": {"webhook": {"secretName": "driver"}},
        "maxListeners": max_listeners,
        "portCooldown": format!("{}s", COOLDOWN.as_secs()),
        "reclaimPolicy": "Delete",
        "listener": is_restricted.then(|| json!({"sourceRanges": [POOL_RANGE]})),
    });
    let own = match name {
        "east" => json!({"existing": [{"id": EXISTING, "address": EXISTING}]}),
        "west" => json!({"placement": "Spread", "driver": {"webhook": {"url": format!("{DRIVER_URL}/lax")}}}),
        _ => json!({"driver": {"webhook": null, "service": {"provider": "metallb"}}}),
    };
    pool(name, DRIVER_URL, common).with(json!({"spec": own}))
}

pub fn pod_of(name: &str, app: &str) -> Value {
    let mut pod = pod(name, app, &[&APP_PORT.to_string()]);
    pod["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": POD_PASSWORD}]);
    pod.with(json!({"spec": {"nodeName": "node-1"}}))
}

pub fn lbcf_object(kind: &str, name: &str, spec: Value) -> Value {
    object("lbcf.tkestack.io/v1beta1", kind, name, spec)
}
