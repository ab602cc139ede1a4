//! What can be seen from outside at one moment: the cluster's objects, and the balancers.

use super::balancers::{Balancers, Socket};
use crate::support::*;

pub struct Observation {
    pub pools: Vec<Value>,
    /// The `Balancer` objects.
    pub copies: Vec<Value>,
    pub claims: Vec<Value>,
    pub services: Vec<Value>,
    pub pods: Vec<Value>,
    pub balancers: Balancers,
}

/// A port that a claim's status shows to its owner.
pub struct Port<'a> {
    pub claim: &'a Value,
    pub socket: Socket,
    /// The pod's own number.
    pub target_port: u16,
    pub balancer: String,
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn named<'a>(objects: &'a [Value], wanted: &str) -> Option<&'a Value> {
    objects.iter().find(|object| name(object) == wanted)
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}

impl Observation {
    pub async fn of(cluster: &Cluster, balancers: Balancers) -> Result<Self> {
        let mut services = cluster.list("services").await?;
        services.retain(|service| name(service) != "kubernetes");
        Ok(Self {
            pools: cluster.list("balancerpools").await?,
            copies: cluster.list("balancers").await?,
            claims: cluster.list("portclaims").await?,
            services,
            pods: cluster.list("pods").await?,
            balancers,
        })
    }

    pub fn ports(&self) -> Vec<Port<'_>> {
        let mut ports = Vec::new();
        for claim in &self.claims {
            for endpoint in items(&claim["status"]["endpoints"]) {
                let Endpoint { address, external_port, protocol, port, balancer, .. } =
                    serde_json::from_value(endpoint.clone()).unwrap();
                let socket = Socket { address, port: external_port, protocol };
                ports.push(Port { claim, socket, target_port: port, balancer });
            }
        }
        ports
    }

    /// The Service or Pod that a claim points at, if that exists.
    pub fn target_of(&self, claim: &Value) -> Option<&Value> {
        let target = &claim["spec"]["target"];
        named(if target["kind"] == "Pod" { &self.pods } else { &self.services }, target["name"].as_str()?)
    }

    /// The Services and Pods.
    pub fn users_objects(&self) -> impl Iterator<Item = &Value> {
        self.services.iter().chain(&self.pods)
    }
}
