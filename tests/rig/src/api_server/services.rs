//! A Service's defaults, its cluster IP and its node ports.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::json::{default, items, items_mut, remove, text};
use super::refusal::Refusal;
use super::state::State;

const NODE_PORTS: RangeInclusive<u64> = 30_000..=32_767;

pub fn complete(state: &mut State, old: &Value, service: &mut Value) -> Result<(), Refusal> {
    let uid = service["metadata"]["uid"].clone();
    let spec = &mut service["spec"];
    default(spec, "type", "ClusterIP");
    complete_affinity(spec);
    for port in items_mut(spec, "ports") {
        default(port, "protocol", "TCP");
        let own_number = port["port"].clone();
        default(port, "targetPort", own_number);
    }
    if spec["type"] != "ExternalName" {
        complete_cluster_ip(state, &old["spec"], spec);
    }
    follow_type(&old["spec"], spec);
    check(&old["spec"], spec)?;
    allocate_node_ports(state, &uid, &old["spec"], spec)?;

    let is_balancer = spec["type"] == "LoadBalancer";
    let shown = &service["status"]["loadBalancer"];
    if !is_balancer && shown["ingress"].is_array() && *shown != old["status"]["loadBalancer"] {
        return Err(Refusal::invalid(
            "status.loadBalancer.ingress: Forbidden: may only be used with the type LoadBalancer",
        ));
    }
    if !is_balancer || shown.is_null() {
        service["status"]["loadBalancer"] = json!({});
    }
    for entry in items_mut(&mut service["status"]["loadBalancer"], "ingress").filter(|entry| entry["ip"].is_string()) {
        default(entry, "ipMode", "VIP");
    }
    Ok(())
}

fn complete_affinity(spec: &mut Value) {
    default(spec, "sessionAffinity", "None");
    if spec["sessionAffinity"] == "None" {
        remove(spec, "sessionAffinityConfig");
    } else {
        default(spec, "sessionAffinityConfig", json!({"clientIP": {"timeoutSeconds": 10_800}}));
    }
}

fn complete_cluster_ip(state: &mut State, old: &Value, spec: &mut Value) {
    if text(&spec["clusterIP"]).is_empty() {
        let [.., high, low] = (state.next_number() + 1).to_be_bytes();
        spec["clusterIP"] = old.get("clusterIP").cloned().unwrap_or(format!("10.96.{high}.{low}").into());
    }
    spec["clusterIPs"] = json!([spec["clusterIP"]]);
    default(spec, "ipFamilies", json!(["IPv4"]));
    default(spec, "ipFamilyPolicy", "SingleStack");
    default(spec, "internalTrafficPolicy", "Cluster");
}

fn has_node_ports(spec: &Value) -> bool {
    matches!(text(&spec["type"]), "NodePort" | "LoadBalancer")
}

fn has_health_port(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer" && spec["externalTrafficPolicy"] == "Local"
}

/// Adds the fields that its type needs, and drops those that only the old type had, unless the write changed them.
fn follow_type(old: &Value, spec: &mut Value) {
    let drop_unchanged = |spec: &mut Value, field: &str| {
        if spec[field] == old[field] {
            remove(spec, field);
        }
    };
    if has_node_ports(spec) || spec["externalIPs"].is_array() {
        default(spec, "externalTrafficPolicy", "Cluster");
    } else {
        drop_unchanged(spec, "externalTrafficPolicy");
    }
    if spec["type"] == "LoadBalancer" {
        default(spec, "allocateLoadBalancerNodePorts", true);
    } else {
        drop_unchanged(spec, "allocateLoadBalancerNodePorts");
        drop_unchanged(spec, "loadBalancerClass");
    }
    if !has_health_port(spec) {
        drop_unchanged(spec, "healthCheckNodePort");
    }
    let before = node_ports(old);
    if !has_node_ports(spec) && node_ports(spec).is_subset(&before) {
        items_mut(spec, "ports").for_each(|port| remove(port, "nodePort"));
    }
}

fn check(old: &Value, spec: &Value) -> Result<(), Refusal> {
    let ports: Vec<_> = items(&spec["ports"]).collect();
    let are_distinct =
        |key: fn(&Value) -> String| ports.iter().map(|port| key(port)).collect::<BTreeSet<_>>().len() == ports.len();
    let is_balancer = spec["type"] == "LoadBalancer";
    let needs_ports = spec["clusterIP"] != "None" && spec["type"] != "ExternalName";
    let rules = [
        (ports.is_empty() && needs_ports, "spec.ports: Required value"),
        (!are_distinct(|port| format!("{}/{}", port["port"], port["protocol"])), "spec.ports: Duplicate value"),
        (!are_distinct(|port| text(&port["name"]).to_owned()), "spec.ports.name: Duplicate value"),
        (ports.len() > 1 && ports.iter().any(|port| text(&port["name"]).is_empty()), "spec.ports.name: Required value"),
        (!has_node_ports(spec) && !node_ports(spec).is_empty(), "spec.ports.nodePort: Forbidden"),
        (!is_balancer && spec["loadBalancerSourceRanges"].is_array(), "spec.LoadBalancerSourceRanges: Forbidden"),
        (!is_balancer && spec["loadBalancerClass"].is_string(), "spec.loadBalancerClass: Forbidden"),
        (
            is_balancer && old["type"] == "LoadBalancer" && old["loadBalancerClass"] != spec["loadBalancerClass"],
            "spec.loadBalancerClass: may not change once set",
        ),
        (
            old["clusterIP"].is_string() && spec["clusterIP"].is_string() && old["clusterIP"] != spec["clusterIP"],
            "spec.clusterIPs: may not change once set",
        ),
    ];
    match rules.into_iter().find(|(is_broken, _)| *is_broken) {
        Some((_, message)) => Err(Refusal::invalid(format!("the Service is invalid: {message}"))),
        None => Ok(()),
    }
}

fn node_ports(spec: &Value) -> BTreeSet<u64> {
    let numbers = items(&spec["ports"]).map(|port| &port["nodePort"]).chain([&spec["healthCheckNodePort"]]);
    numbers.filter_map(Value::as_u64).filter(|number| *number > 0).collect()
}

fn allocate_node_ports(state: &State, uid: &Value, old: &Value, spec: &mut Value) -> Result<(), Refusal> {
    if !has_node_ports(spec) {
        return Ok(());
    }
    let range = state.node_ports.clone().unwrap_or(NODE_PORTS);
    let others = state.objects("services").filter(|other| other.value["metadata"]["uid"] != *uid);
    let mut taken: BTreeSet<_> = others.flat_map(|other| node_ports(&other.value["spec"])).collect();
    let asked = node_ports(spec);
    if let Some(number) = asked.iter().find(|number| taken.contains(number) || !range.contains(number)) {
        return Err(Refusal::invalid(format!(
            "nodePort {number}: provided port is already allocated, or out of range"
        )));
    }
    keep_earlier_node_ports(old, spec, &asked);
    taken.extend(node_ports(spec));

    let mut allocate = |field: &mut Value| {
        if field.as_u64().unwrap_or(0) > 0 {
            return Ok(());
        }
        if range.clone().all(|number| taken.contains(&number)) {
            let message = "Internal error occurred: failed to allocate a nodePort: range is full";
            return Err(Refusal::new(500, "InternalError", message));
        }
        *field = std::iter::repeat_with(|| fastrand::u64(range.clone())).find(|number| taken.insert(*number)).into();
        Ok(())
    };

    if has_health_port(spec) {
        allocate(&mut spec["healthCheckNodePort"])?;
    }
    if spec["allocateLoadBalancerNodePorts"] == false {
        return Ok(());
    }
    // Only in a new Service do the protocols of one number share their node port.
    let mut by_number = BTreeMap::new();
    for port in items_mut(spec, "ports") {
        if let Some(shared) = by_number.get(&port["port"].as_u64()) {
            default(port, "nodePort", Value::clone(shared));
        }
        allocate(&mut port["nodePort"])?;
        if old.is_null() {
            by_number.insert(port["port"].as_u64(), port["nodePort"].clone());
        }
    }
    Ok(())
}

/// A port that asks for none keeps the one that it had under its name, unless another port asks for that.
fn keep_earlier_node_ports(old: &Value, spec: &mut Value, asked: &BTreeSet<u64>) {
    let keep = |object: &mut Value, field: &str, earlier: &Value| {
        let is_free = earlier[field].as_u64().is_some_and(|number| !asked.contains(&number));
        if is_free && object[field].as_u64().unwrap_or(0) == 0 {
            object[field] = earlier[field].clone();
        }
    };
    for port in items_mut(spec, "ports") {
        let earlier = items(&old["ports"]).find(|earlier| earlier["name"] == port["name"]);
        keep(port, "nodePort", earlier.unwrap_or_default());
    }
    if has_health_port(spec) {
        keep(spec, "healthCheckNodePort", old);
    }
}
