//! What Berth keeps of a Pod. There can be very many, and their environment must not be kept.

use std::net::IpAddr;
use std::sync::Arc;

use berth_actors::model::{ObjectRef, Protocol};
use internment::ArcIntern;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::containers::{self, Container, ContainerPort};
use super::{Body, NODES, Object};
use crate::api::{READINESS_GATE, is_for_berth};

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub ip: Option<Arc<str>>,
    /// In a dual-stack cluster, its address of the other family.
    pub second_ip: Option<Arc<str>>,
    pub node: Option<ArcIntern<String>>,
    pub is_on_host_network: bool,
    pub ports: Box<[ContainerPort]>,
    pub is_running: bool,
    /// Succeeded or Failed. Its IP may already be another pod's.
    pub has_ended: bool,
    pub containers_ready: bool,
    /// Whether every readiness gate but Berth's is True.
    pub are_other_gates_open: bool,
    /// Ready, or waiting for nothing but Berth's readiness gate to say so.
    pub can_serve: bool,
    pub gate: Gate,
    /// A readiness gate in Berth's name that is not Berth's, and so never opens.
    pub unknown_gate: Option<Box<str>>,
}

/// The state of Berth's readiness gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    NotListed,
    Closed,
    Open,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    node_name: Option<ArcIntern<String>>,
    host_network: bool,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    readiness_gates: Vec<ReadinessGate>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReadinessGate {
    condition_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: Option<Arc<str>>,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodIp {
    ip: Arc<str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    last_transition_time: Option<String>,
}

impl Body for Pod {
    type Spec = Spec;
    type Status = Status;

    fn project(spec: Option<Spec>, status: Option<Status>, raw: &RawValue) -> Result<Self, String> {
        let spec = spec.unwrap_or_default();
        let status = status.unwrap_or_default();
        let find = |kind: &str| status.conditions.iter().find(|condition| condition.kind == kind);
        let holds = |kind: &str| find(kind).is_some_and(|condition| condition.status == "True");
        let is_listed = spec.readiness_gates.iter().any(|gate| gate.condition_type == READINESS_GATE);
        let gate = if !is_listed {
            Gate::NotListed
        } else if holds(READINESS_GATE) {
            Gate::Open
        } else {
            Gate::Closed
        };
        // When a node is lost, only Ready is set to False, some time after the gate opened.
        let is_lost = find("Ready").zip(find(READINESS_GATE)).is_some_and(|(ready, opened)| {
            gate == Gate::Open
                && ready.reason != "ReadinessGatesNotReady"
                && ready.last_transition_time > opened.last_transition_time
        });
        let containers_ready = holds("ContainersReady") || holds("Ready");
        let mut gates = spec.readiness_gates.iter().map(|gate| gate.condition_type.as_str());
        let unknown_gate = gates.clone().find(|kind| *kind != READINESS_GATE && is_for_berth(kind)).map(Box::from);
        let are_other_gates_open = gates.all(|kind| kind == READINESS_GATE || holds(kind));
        let is_ready = holds("Ready") || gate != Gate::NotListed && containers_ready && !is_lost;
        Ok(Self {
            can_serve: is_ready && are_other_gates_open,
            are_other_gates_open,
            ip: status.pod_ip.filter(|ip| !ip.is_empty()),
            second_ip: status.pod_ips.into_iter().nth(1).map(|second| second.ip),
            node: spec.node_name,
            is_on_host_network: spec.host_network,
            ports: containers::ports_of(spec.containers, spec.init_containers, raw),
            is_running: status.phase == "Running",
            has_ended: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            containers_ready,
            gate,
            unknown_gate,
        })
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self == other
    }

    fn owned_ips(&self) -> Vec<IpAddr> {
        if self.has_ended {
            return Vec::new();
        }
        self.ips().filter_map(|ip| ip.parse().ok()).collect()
    }

    /// Its node, while it has a host port there.
    fn referents(&self, _namespace: &str) -> Vec<ObjectRef> {
        match &self.node {
            Some(node) if !self.has_ended && self.host_ports().next().is_some() => vec![NODES.object("", node)],
            _ => Vec::new(),
        }
    }

    fn is_stray(pod: &Object<Self>) -> bool {
        pod.meta.has_stray_keys() || pod.get().is_some_and(|pod| pod.unknown_gate.is_some())
    }
}

impl Pod {
    pub fn node(&self) -> Option<&str> {
        self.node.as_deref().map(String::as_str)
    }

    pub fn ips(&self) -> impl Iterator<Item = &Arc<str>> + Clone {
        self.ip.iter().chain(&self.second_ip)
    }

    /// On the node's own network, Kubernetes makes each of its ports a host port.
    pub fn host_ports(&self) -> impl Iterator<Item = u16> {
        self.ports.iter().filter_map(|port| port.host_port)
    }

    pub fn named_port(&self, name: &str, protocol: Protocol) -> Option<u16> {
        let is_it =
            |port: &&ContainerPort| port.name.as_deref() == Some(name) && port.protocol() == Ok(protocol.transport());
        self.ports.iter().find(is_it).map(|port| port.container_port)
    }
}
