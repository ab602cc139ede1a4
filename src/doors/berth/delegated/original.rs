//! What an `InPlace` Service was before Berth rewrote it.
//!
//! It is kept on the Service and written with the rewrite, so the two never disagree, whatever
//! becomes of the log. A tenant who edits it changes only what they ask for, never what they hold.

use std::collections::BTreeMap;

use berth_actors::model::Millis;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize};

use crate::capabilities::attachment::{Attachment, LOAD_BALANCER};
use crate::cluster::{Meta, Service, ServicePort};

pub(super) const ORIGINAL_ANNOTATION: &str = "berth.dev/original";
pub(super) const NODE_PORT: &str = "NodePort";
pub(super) const CLUSTER_IP: &str = "ClusterIP";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Original {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_traffic_policy: Option<String>,
    /// What was under each key that Berth has set.
    pub annotations: BTreeMap<String, Option<String>>,
    pub ports: Vec<Shift>,
    /// Set while Berth has made it a `NodePort` Service, to get it off an instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detached: Option<Detached>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Detached {
    /// Only a `LoadBalancer` Service may have them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub source_ranges: Vec<String>,
    /// The `externalTrafficPolicy` that it had on a shared instance, and keeps on the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// When it may be attached, if nothing else would show that the cloud's controller has seen it so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Shift {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub protocol: Option<String>,
    pub port: u16,
    pub external_port: u16,
    /// Only if Berth has replaced it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_port: Option<IntOrString>,
}

impl Shift {
    fn names(&self, port: &ServicePort) -> bool {
        port.name == self.name || self.name.is_none() && port.name == Some(self.port.to_string())
    }
}

impl Original {
    pub fn on(meta: &Meta) -> Option<Self> {
        serde_json::from_str(meta.annotation(ORIGINAL_ANNOTATION)?).ok()
    }

    /// A type that its owner has set since counts as the original one.
    pub fn of(meta: &Meta, service: &Service) -> Self {
        match Self::on(meta) {
            Some(known) if service.kind == LOAD_BALANCER => Self { detached: None, ..known },
            Some(known) if service.kind == NODE_PORT && known.detached.is_some() => known,
            Some(known) => Self { annotations: known.annotations, ports: known.ports, ..Self::as_it_is(service) },
            None => Self::as_it_is(service),
        }
    }

    /// What the Service would go back to, were it on this balancer now.
    pub fn before(attachment: &Attachment, meta: &Meta, service: &Service) -> Self {
        let mut original = Self::of(meta, service);
        // Another tool rewrote it. Left a LoadBalancer, it would get a paid balancer of its own.
        if Self::on(meta).is_none() && service.kind == LOAD_BALANCER && attachment.is_named_by(meta) {
            original.kind = CLUSTER_IP.into();
            original.external_traffic_policy = None;
        }
        attachment.annotations().into_keys().for_each(|key| original.remember(meta, key));
        original.annotations.extend(attachment.mentions(meta).map(|key| (key.to_owned(), None)));
        original
    }

    /// Notes what is under an annotation that Berth is about to set.
    pub fn remember(&mut self, meta: &Meta, key: String) {
        let before = meta.annotations.get(&key).cloned();
        self.annotations.entry(key).or_insert(before);
    }

    fn as_it_is(service: &Service) -> Self {
        Self {
            kind: service.kind.clone(),
            external_traffic_policy: service.external_traffic_policy.clone(),
            annotations: BTreeMap::new(),
            ports: Vec::new(),
            detached: None,
        }
    }

    /// The shift that gave `port` its number; `None` if its owner did.
    pub fn shift_of(&self, service: &Service, port: &ServicePort) -> Option<&Shift> {
        let shift = self.ports.iter().find(|it| it.external_port == port.port && it.protocol == port.protocol)?;
        let is_renamed = || !service.ports.iter().any(|other| shift.names(other));
        (shift.port != 0 && (shift.names(port) || is_renamed())).then_some(shift)
    }
}

/// A Service's ports, in order, as its owner wrote them.
pub fn original_ports(meta: &Meta, service: &Service) -> Vec<ServicePort> {
    let Some(original) = Original::on(meta) else { return service.ports.clone() };
    let unshifted = |port: &ServicePort| {
        let Some(shift) = original.shift_of(service, port) else { return port.clone() };
        // Only a lone port may have no name.
        let name = if shift.names(port) && service.ports.len() == 1 { &shift.name } else { &port.name };
        let target_port = shift.target_port.clone().or(port.target_port.clone());
        ServicePort { name: name.clone(), port: shift.port, target_port, ..port.clone() }
    };
    service.ports.iter().map(unshifted).collect()
}
