//! What the driver reads of the Services, EndpointSlices and Events in Berth's namespace.

use std::net::IpAddr;

use berth_actors::model::Millis;
use internment::ArcIntern;
use k8s_openapi::api::core::v1 as core;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::port::Port;
use crate::api::{IpFamily, parse_time};
use crate::cluster::{Body, Labels, ServicePort};
use crate::edge::agent::contract::{TERMS_ANNOTATION, Terms};

pub const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
pub const MANAGER: &str = "berth.dev";

#[derive(Debug, Default)]
pub struct Service {
    /// Without its ports.
    pub spec: core::ServiceSpec,
    pub ports: Vec<ServicePort>,
    pub status: core::ServiceStatus,
}

#[derive(Default, Deserialize)]
pub struct ServiceWire {
    #[serde(default)]
    ports: Vec<ServicePort>,
    #[serde(flatten)]
    rest: core::ServiceSpec,
}

impl Service {
    pub fn family(&self) -> Option<IpFamily> {
        self.spec.ip_families.iter().flatten().next()?.parse().ok()
    }

    /// Its IP addresses and host names.
    pub fn addresses(&self) -> Vec<&str> {
        let entries = self.status.load_balancer.iter().flat_map(|balancer| balancer.ingress.iter().flatten());
        entries.filter_map(|entry| entry.ip.as_deref().or(entry.hostname.as_deref())).collect()
    }

    /// What its status says of its ports. Few providers say anything.
    fn port_statuses(&self) -> impl Iterator<Item = &core::PortStatus> {
        let entries = self.status.load_balancer.iter().flat_map(|balancer| balancer.ingress.iter().flatten());
        entries.flat_map(|entry| entry.ports.iter().flatten())
    }

    /// Whether its status will come to show each port that the provider serves. AWS rewrites the list only if it lacks
    /// a number or has another length, so it misses a change of protocol.
    pub fn will_list_ports(&self) -> bool {
        let listed: Vec<_> = self.port_statuses().map(|status| status.port).collect();
        let lacks_number = self.ports.iter().any(|entry| !listed.contains(&entry.port.into()));
        !listed.is_empty() && (lacks_number || listed.len() != self.ports.len())
    }

    pub fn status_of(&self, port: Port) -> Option<&core::PortStatus> {
        self.port_statuses().find(|it| it.port == i32::from(port.number) && it.protocol == port.protocol.to_string())
    }
}

impl Body for Service {
    type Spec = ServiceWire;
    type Status = core::ServiceStatus;

    fn project(spec: Option<ServiceWire>, status: Option<Self::Status>, _: &RawValue) -> Result<Self, String> {
        let ServiceWire { ports, rest } = spec.unwrap_or_default();
        Ok(Self { spec: rest, ports, status: status.unwrap_or_default() })
    }

    fn keeps_annotation(_: &str) -> bool {
        true
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slice {
    pub address_type: String,
    #[serde(deserialize_with = "or_empty")]
    pub ports: Vec<SlicePort>,
    #[serde(deserialize_with = "or_empty")]
    /// A pod is the same endpoint in the slices of all its ports, and is kept once.
    pub endpoints: Vec<ArcIntern<Endpoint>>,
    /// Of one that was read: each endpoint's address, where a search finds it quickly.
    #[serde(skip)]
    pub ips: Vec<Option<IpAddr>>,
    /// Set if the node agents carry its port.
    #[serde(skip)]
    pub terms: Option<Terms>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SlicePort {
    pub name: String,
    pub protocol: String,
    /// The pods' port.
    pub port: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    pub addresses: Vec<String>,
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_ref: Option<TargetRef>,
    /// Of a desired one: the ports that its slice has to name besides its own.
    #[serde(skip)]
    pub other_ports: Vec<Port>,
    /// Only the node agents follow it.
    #[serde(skip)]
    pub weight: Option<u8>,
}

impl Endpoint {
    pub fn ip(&self) -> Option<IpAddr> {
        self.addresses.first()?.parse().ok()
    }
}

/// Readers disagree on what a missing one means, so all three are always written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Conditions {
    pub ready: Option<bool>,
    pub serving: Option<bool>,
    pub terminating: Option<bool>,
}

impl Conditions {
    /// kube-proxy leaves a terminating endpoint its flows for as long as it is serving.
    pub fn of(is_terminating: bool) -> Self {
        Self { ready: Some(!is_terminating), serving: Some(true), terminating: Some(is_terminating) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct TargetRef {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// The API server writes an empty list as `null`.
fn or_empty<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

impl Body for Slice {
    type Spec = IgnoredAny;
    type Status = IgnoredAny;

    fn project(_: Option<IgnoredAny>, _: Option<IgnoredAny>, raw: &RawValue) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Stored {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        struct Metadata {
            annotations: Option<Labels>,
        }
        let mut slice: Self = serde_json::from_str(raw.get()).map_err(|error| error.to_string())?;
        slice.ips = slice.endpoints.iter().map(|endpoint| endpoint.ip()).collect();
        let Stored { metadata } = serde_json::from_str(raw.get()).map_err(|error| error.to_string())?;
        Ok(match metadata.annotations.unwrap_or_default().get(TERMS_ANNOTATION) {
            Some(terms) => slice.revealed(serde_json::from_str(terms).unwrap_or_default()),
            None => slice,
        })
    }
}

#[derive(Debug)]
pub struct Event {
    /// The kind, name and UID of what it is about.
    pub kind: String,
    pub name: String,
    pub uid: Option<String>,
    /// How often it has happened.
    pub count: u64,
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
    /// When it last happened, by its writer's clock.
    pub time: Option<Millis>,
    /// When Berth heard of it.
    pub heard: Instant,
}

impl Body for Event {
    type Spec = IgnoredAny;
    type Status = IgnoredAny;

    fn project(_: Option<IgnoredAny>, _: Option<IgnoredAny>, raw: &RawValue) -> Result<Self, String> {
        let event: serde_json::Value = serde_json::from_str(raw.get()).map_err(|error| error.to_string())?;
        let text = |pointer| event.pointer(pointer)?.as_str().map(str::to_owned);
        let times = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
        Ok(Self {
            kind: text("/involvedObject/kind").unwrap_or_default(),
            name: text("/involvedObject/name").unwrap_or_default(),
            uid: text("/involvedObject/uid"),
            count: event["count"].as_u64().or(event["series"]["count"].as_u64()).unwrap_or(1),
            is_warning: event["type"] == "Warning",
            reason: text("/reason").unwrap_or_default(),
            message: text("/message").unwrap_or_default(),
            time: times.into_iter().find_map(|pointer| parse_time(&text(pointer)?).ok()),
            heard: Instant::now(),
        })
    }
}
