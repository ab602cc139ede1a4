//! What an instance holds, as CLB lists it.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

use berth_actors::model::{ListenerKey, Protocol, Route};
use serde::Deserialize;
use serde_json::json;

use super::Clb;
use crate::drivers::cloud_common::Result;
use crate::drivers::cloud_common::instance::protocol;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Listener {
    pub listener_id: String,
    pub listener_name: String,
    pub protocol: String,
    pub port: u16,
    pub end_port: u16,
    pub sni_switch: u8,
    pub idle_connect_timeout: Option<u32>,
    pub certificate: Option<Certificate>,
    pub rules: Vec<Rule>,
    pub targets: Vec<Target>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Rule {
    pub location_id: String,
    pub domain: String,
    pub url: String,
    pub default_server: bool,
    pub certificate: Option<Certificate>,
    pub targets: Vec<Target>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Certificate {
    #[serde(rename = "SSLMode")]
    pub mode: String,
    pub cert_id: String,
    pub cert_ca_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Target {
    r#type: String,
    instance_id: String,
    private_ip_addresses: Vec<String>,
    port: u16,
    pub weight: u8,
}

/// CLB's ids of a listener, and of a rule on it.
#[derive(Clone, PartialEq, Eq)]
pub struct Handle {
    pub listener: String,
    pub location: Option<String>,
}

/// A listener or a rule: what Berth calls a listener.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub listener: &'a Listener,
    pub rule: Option<&'a Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backend {
    Ip(SocketAddr),
    /// A CVM's id, and a port.
    Machine(String, u16),
}

impl Listener {
    /// The ports that it takes. A segment takes many.
    pub fn keys(&self) -> impl Iterator<Item = ListenerKey> {
        (self.port..=self.end_port.max(self.port)).map(|port| ListenerKey::new(port, protocol(&self.protocol)))
    }

    pub fn is(&self, protocol: Protocol, port: u16) -> bool {
        self.port == port && self.protocol.parse() == Ok(protocol)
    }

    pub fn whole(&self) -> Slot<'_> {
        Slot { listener: self, rule: None }
    }

    /// Its ports, if they count as a whole, and then its rules.
    pub fn slots(&self, takes_whole_ports: bool) -> Vec<(ListenerKey, Slot<'_>)> {
        let mut slots = Vec::new();
        if takes_whole_ports {
            slots.extend(self.keys().map(|key| (key, self.whole())));
        }
        slots.extend(self.routes());
        slots
    }

    fn routes(&self) -> impl Iterator<Item = (ListenerKey, Slot<'_>)> {
        self.rules.iter().map(|rule| {
            let route = Some(Arc::new(Route { host: rule.domain.clone(), path: rule.url.clone() }));
            let key = ListenerKey { port: self.port, protocol: protocol(&self.protocol), route };
            (key, Slot { listener: self, rule: Some(rule) })
        })
    }
}

impl<'a> Slot<'a> {
    pub fn handle(self) -> Handle {
        Handle { listener: self.listener.listener_id.clone(), location: self.rule.map(|rule| rule.location_id.clone()) }
    }

    pub fn targets(self) -> &'a [Target] {
        self.rule.map_or(&self.listener.targets, |rule| &rule.targets)
    }
}

impl Target {
    /// For a CVM, its primary IP.
    pub fn socket(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.private_ip_addresses.first()?.parse().ok()?, self.port))
    }

    /// As it was registered.
    pub fn backend(&self) -> Option<Backend> {
        match self.r#type.as_str() {
            "CVM" => Some(Backend::Machine(self.instance_id.clone(), self.port)),
            _ => self.socket().map(Backend::Ip),
        }
    }

    pub fn is(&self, backend: &Backend) -> bool {
        match backend {
            Backend::Ip(socket) => self.port == socket.port() && self.socket() == Some(*socket),
            Backend::Machine(id, port) => self.r#type == "CVM" && self.instance_id == *id && self.port == *port,
        }
    }
}

/// The form that LBCF's CLB driver uses.
impl Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (id, ip, port) = match self {
            Self::Ip(socket) => ("", socket.ip().to_string(), socket.port()),
            Self::Machine(id, port) => (id.as_str(), String::new(), *port),
        };
        write!(f, r#"{{"instanceID":{},"eIP":"{ip}","port":{port}}}"#, json!(id))
    }
}

/// `IP:PORT`, or the form that LBCF's CLB driver uses.
impl FromStr for Backend {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let from_json = || {
            let fields: serde_json::Value = serde_json::from_str(text).ok()?;
            let port = fields["port"].as_u64()?.try_into().ok()?;
            match fields["instanceID"].as_str() {
                Some(id) if !id.is_empty() => Some(Self::Machine(id.into(), port)),
                _ => Some(Self::Ip(SocketAddr::new(fields["eIP"].as_str()?.parse::<IpAddr>().ok()?, port))),
            }
        };
        text.parse().ok().map(Self::Ip).or_else(from_json).ok_or("a backend's address must be IP:PORT")
    }
}

impl Clb {
    async fn list(&self, action: &'static str, instance: &str) -> Result<Vec<Listener>> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        struct Listing {
            listeners: Vec<Listener>,
        }
        Ok(self.call::<Listing>(action, &json!({"LoadBalancerId": instance})).await?.listeners)
    }

    /// Without their targets.
    pub(super) async fn listeners(&self, instance: &str) -> Result<Vec<Listener>> {
        self.list("DescribeListeners", instance).await
    }

    pub async fn listeners_with_targets(&self, instance: &str) -> Result<Vec<Listener>> {
        let (mut listeners, filled) =
            tokio::try_join!(self.listeners(instance), self.list("DescribeTargets", instance))?;
        for filled in filled {
            let Some(listener) = listeners.iter_mut().find(|known| known.listener_id == filled.listener_id) else {
                continue;
            };
            listener.targets = filled.targets;
            for filled in filled.rules {
                if let Some(rule) = listener.rules.iter_mut().find(|known| known.location_id == filled.location_id) {
                    rule.targets = filled.targets;
                }
            }
        }
        Ok(listeners)
    }
}
