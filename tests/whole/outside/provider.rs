//! What the cluster does with the `service` driver's Services: a provider gives addresses, and kube-proxy forwards.

use std::collections::BTreeSet;

use super::balancers::Balancers;
use super::socket::{Listener, Socket};
use crate::support::*;

pub fn is_balancer(service: &Value) -> bool {
    service["metadata"]["namespace"] == NAMESPACE && service["spec"]["type"] == "LoadBalancer"
}

#[derive(Default)]
pub struct Provider {
    addresses_given: u8,
}

impl Provider {
    /// Gives a new address to each of Berth's Services that has none.
    pub async fn act(&mut self, objects: &Objects, services: &[Value]) -> Result<()> {
        for service in services.iter().filter(|it| is_balancer(it) && address_of(it).is_null()) {
            self.addresses_given += 1;
            let ingress = json!([{"ip": format!("198.19.0.{}", self.addresses_given)}]);
            let path = format!("{NAMESPACE}/{}/status", service["metadata"]["name"].as_str().unwrap());
            match objects.patch("services", &path, json!({"status": {"loadBalancer": {"ingress": ingress}}})).await {
                Err(error) if is_not_found(&error) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }
}

fn address_of(service: &Value) -> &Value {
    &service["status"]["loadBalancer"]["ingress"][0]["ip"]
}

/// Adds a Service of Berth's as one more balancer.
pub fn add_balancer(balancers: &mut Balancers, service: &Value, slices: &[&Value]) {
    let name = &service["metadata"]["name"];
    let address = address_of(service);
    balancers.addresses.insert(name.to_string(), address.as_str().unwrap_or("no address").into());
    let ranges = items(&service["spec"]["loadBalancerSourceRanges"]);
    let source_ranges: Vec<_> = ranges.map(|range| range.as_str().unwrap().parse().unwrap()).collect();
    for port in items(&service["spec"]["ports"]) {
        let is_own = |slice: &&Value| {
            slice["metadata"]["labels"]["kubernetes.io/service-name"] == *name
                && slice["ports"][0]["name"] == port["name"]
        };
        let own: Vec<_> = slices.iter().copied().filter(is_own).collect();
        let endpoints = |condition| endpoints(&own, condition, &service["spec"]["clusterIP"]);
        let ready = endpoints("ready");
        let listener = Listener {
            record_id: port["name"].clone(),
            source_ranges: source_ranges.clone(),
            backends: if ready.is_empty() { endpoints("serving") } else { ready },
            ..Listener::default()
        };
        balancers.listeners.insert(Socket::new(address, &port["port"], &port["protocol"]), listener);
    }
}

/// The Service's own cluster IP is a dead end, and no backend.
fn endpoints(slices: &[&Value], condition: &str, cluster_ip: &Value) -> BTreeSet<String> {
    let mut backends = BTreeSet::new();
    for slice in slices {
        let others = items(&slice["endpoints"]).filter(|endpoint| endpoint["addresses"][0] != *cluster_ip);
        for endpoint in others.filter(|endpoint| endpoint["conditions"][condition] == true) {
            backends.insert(format!("{}:{}", endpoint["addresses"][0].as_str().unwrap(), slice["ports"][0]["port"]));
        }
    }
    backends
}
