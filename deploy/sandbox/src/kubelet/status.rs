//! What a pod's status should say.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::{Container, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::READY_ANNOTATION;

/// The kubelet's view of one pod.
pub(super) struct Report<'a> {
    pod: &'a Pod,
    address: Ipv4Addr,
    node_address: Ipv4Addr,
    /// Why the containers could not start.
    failure: Option<String>,
}

impl<'a> Report<'a> {
    pub(super) fn new(pod: &'a Pod, address: Ipv4Addr, node_address: Ipv4Addr, error: Option<&anyhow::Error>) -> Self {
        Self { pod, address, node_address, failure: error.map(|error| format!("{error:#}")) }
    }

    pub(super) fn is_ready(&self) -> bool {
        let mut gates = self.pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten());
        self.containers_are_ready() && gates.all(|gate| self.condition(&gate.condition_type) == Some("True"))
    }

    fn containers_are_ready(&self) -> bool {
        self.failure.is_none() && self.pod.annotations().get(READY_ANNOTATION).is_none_or(|value| value != "false")
    }

    fn condition(&self, kind: &str) -> Option<&str> {
        let conditions = self.pod.status.as_ref()?.conditions.as_ref()?;
        Some(&conditions.iter().find(|condition| condition.type_ == kind)?.status)
    }

    /// A strategic merge patch for the status, unless it is up to date.
    /// Conditions merge by type, so those of other controllers stay.
    pub(super) fn changes(&self) -> Option<Value> {
        let now = Timestamp::now();
        let conditions: Vec<_> =
            [("Initialized", true), ("ContainersReady", self.containers_are_ready()), ("Ready", self.is_ready())]
                .into_iter()
                .map(|(kind, holds)| (kind, if holds { "True" } else { "False" }))
                .filter(|&(kind, status)| self.condition(kind) != Some(status))
                .map(|(kind, status)| json!({"type": kind, "status": status, "lastTransitionTime": now}))
                .collect();
        let phase = if self.failure.is_none() { "Running" } else { "Pending" };
        let current = self.pod.status.clone().unwrap_or_default();
        let is_placed = current.phase.as_deref() == Some(phase) && current.pod_ip == Some(self.address.to_string());
        if is_placed && conditions.is_empty() {
            return None;
        }
        let started_at = current.start_time.map_or(now, |time| time.0);
        let containers = self.pod.spec.iter().flat_map(|spec| &spec.containers);
        let containers: Vec<_> = containers.map(|container| self.container_status(container, started_at)).collect();
        Some(json!({
            "phase": phase,
            "message": self.failure,
            "podIP": self.address,
            "hostIP": self.node_address,
            "startTime": started_at,
            "conditions": conditions,
            "containerStatuses": containers,
        }))
    }

    fn container_status(&self, container: &Container, started_at: Timestamp) -> Value {
        let state = match &self.failure {
            None => json!({"running": {"startedAt": started_at}}),
            Some(message) => {
                json!({"waiting": {"reason": "RunContainerError", "message": message}})
            }
        };
        json!({
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "ready": self.containers_are_ready(),
            "started": self.failure.is_none(),
            "restartCount": 0,
            "state": state,
        })
    }
}
