//! What Berth keeps of an EndpointSlice that a user or an operator wrote.

use std::net::IpAddr;

use k8s_openapi::api::discovery::v1 as discovery;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{Body, ServicePort};

/// On a slice: its Service.
pub const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

#[derive(Debug, PartialEq)]
pub struct EndpointSlice {
    ports: Vec<discovery::EndpointPort>,
    /// Those that kube-proxy might send traffic to.
    pub endpoints: Vec<Endpoint>,
}

#[derive(Debug, PartialEq)]
pub struct Endpoint {
    /// The error is a host name, which kube-proxy ignores too.
    pub ip: Result<IpAddr, String>,
    pub is_terminating: bool,
    pub node: Option<String>,
}

impl EndpointSlice {
    /// Where its endpoints listen for a port of its Service.
    pub fn number_of(&self, port: &ServicePort) -> Option<u16> {
        let is_it = |own: &&discovery::EndpointPort| {
            own.name.as_deref().unwrap_or_default() == port.name.as_deref().unwrap_or_default()
                && super::kinds::protocol(own.protocol.as_deref()) == port.protocol()
        };
        self.ports.iter().find(is_it)?.port?.try_into().ok()
    }
}

fn if_serving(endpoint: discovery::Endpoint) -> Option<Endpoint> {
    let conditions = endpoint.conditions.unwrap_or_default();
    let is_ready = conditions.ready != Some(false);
    let is_finishing = conditions.terminating == Some(true) && conditions.serving != Some(false);
    if !is_ready && !is_finishing {
        return None;
    }
    let address = endpoint.addresses.into_iter().next()?;
    let ip = address.parse().map(|ip: IpAddr| ip.to_canonical()).map_err(|_| address);
    Some(Endpoint { ip, is_terminating: !is_ready, node: endpoint.node_name })
}

impl Body for EndpointSlice {
    type Spec = IgnoredAny;
    type Status = IgnoredAny;

    fn project(_: Option<IgnoredAny>, _: Option<IgnoredAny>, raw: &RawValue) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Wire {
            ports: Option<Vec<discovery::EndpointPort>>,
            endpoints: Option<Vec<discovery::Endpoint>>,
        }
        let Wire { ports, endpoints } = serde_json::from_str(raw.get()).map_err(|error| error.to_string())?;
        let endpoints = endpoints.into_iter().flatten().filter_map(if_serving).collect();
        Ok(Self { ports: ports.unwrap_or_default(), endpoints })
    }

    fn decides_alike(&self, other: &Self) -> bool {
        self == other
    }
}
