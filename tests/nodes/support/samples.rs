//! Pods and workloads that run the sample server. Ports are written `8080` or `7777/UDP`.

use berth_sandbox::nodes::SAMPLE_IMAGE;
use serde_json::{Value, json};

use super::manifests::{self, With};

/// A pod labelled `app`. `name` is `namespace/name`.
pub fn pod(name: &str, app: &str, ports: &[&str]) -> Value {
    let mut pod = manifests::pod(name, app, ports);
    run_sample(&mut pod["spec"]["containers"][0]);
    pod
}

/// A Deployment or StatefulSet whose pods have its name as their label `app`.
pub fn workload(kind: &str, name: &str, replicas: u32, ports: &[&str]) -> Value {
    let mut workload = manifests::workload(kind, name, replicas, ports);
    run_sample(&mut workload["spec"]["template"]["spec"]["containers"][0]);
    workload
}

/// The workload with Berth's readiness gate and a `preStop` delay, as the manual has them for safe rollouts.
pub fn gated(mut workload: Value) -> Value {
    let pod = &mut workload["spec"]["template"]["spec"];
    pod["readinessGates"] = json!([{"conditionType": "berth.dev/registered"}]);
    pod["containers"][0]["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 5}}});
    workload.with(json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 0}}}}))
}

fn run_sample(container: &mut Value) {
    let mut numbers: Vec<_> =
        container["ports"].as_array().unwrap().iter().map(|port| port["containerPort"].to_string()).collect();
    numbers.sort();
    numbers.dedup();
    container["image"] = SAMPLE_IMAGE.into();
    container["args"] = numbers.into();
}
