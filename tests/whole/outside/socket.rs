//! Where a packet is sent, and what waits for it there.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use crate::script::objects::EXISTING;
use crate::support::*;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Socket {
    pub address: String,
    pub port: u16,
    pub protocol: String,
}

impl Socket {
    pub fn new(address: &Value, port: &Value, protocol: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Self { address: text(address), port: port.as_u64().unwrap() as u16, protocol: text(protocol) }
    }

    /// Someone else listens here, on the first number to which a second claim for 8000 would shift.
    pub fn foreign() -> Self {
        Self { address: EXISTING.into(), port: 8001, protocol: "TCP".into() }
    }

    /// What the `service` driver lists on a Service that has no other port.
    pub fn placeholder(address: &Value) -> Self {
        Self::new(address, &json!(1), &json!("TCP"))
    }
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}/{}", self.address, self.port, self.protocol)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Listener {
    /// Null for the foreign one.
    pub record_id: Value,
    pub owner: Value,
    pub source_ranges: Vec<IpNet>,
    pub backends: BTreeSet<String>,
    /// The listener that had its socket last, and for how long the socket was closed in between.
    pub predecessor: Option<(Value, Duration)>,
}

impl Listener {
    /// The backends that a packet from `client` could reach. `None` if it would be refused.
    pub fn deliver(&self, client: IpAddr) -> Option<&BTreeSet<String>> {
        let is_admitted = self.source_ranges.is_empty() || self.source_ranges.iter().any(|it| it.contains(&client));
        is_admitted.then_some(&self.backends)
    }
}
