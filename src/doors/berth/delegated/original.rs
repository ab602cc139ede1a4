//! What an `InPlace` Service was before Berth rewrote it.
//!
//! It is kept on the Service and written with the rewrite, so the two never disagree, whatever
//! becomes of the log. A tenant who edits it changes only what they ask for, never what they hold.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize};

use crate::cluster::{Meta, Service, ServicePort};

pub(super) const ORIGINAL_ANNOTATION: &str = "berth.dev/original";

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
