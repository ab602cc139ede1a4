//! A port as people type it: `443`, or with its address and protocol as a flow log has them.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

use berth_actors::model::{Balancer, ListenerKey, Protocol, is_same_address};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PortFilter {
    pub address: Option<String>,
    pub port: u16,
    pub protocol: Option<Protocol>,
}

impl PortFilter {
    /// Where clients reach a listener.
    pub fn of(balancer: &Balancer, key: &ListenerKey) -> Self {
        Self { address: balancer.address.clone(), port: key.port, protocol: Some(key.protocol) }
    }

    /// A flow log says TCP for an HTTPS listener, so only the transport has to agree.
    pub fn has_socket(&self, port: u16, protocol: Protocol) -> bool {
        port == self.port && self.protocol.is_none_or(|own| own.transport() == protocol.transport())
    }

    pub fn has_address(&self, address: Option<&str>) -> bool {
        self.address.as_deref().is_none_or(|own| address.is_some_and(|address| is_same_address(own, address)))
    }

    fn parse(text: &str) -> Option<Self> {
        let (socket, protocol) = match text.split_once('/') {
            Some((socket, protocol)) => (socket, Some(protocol.parse().ok()?)),
            None => (text, None),
        };
        let (host, port) = socket.rsplit_once(':').unwrap_or(("", socket));
        let address = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => ip.to_canonical().to_string(),
            Err(_) if host.contains(':') => return None,
            Err(_) => host.to_owned(),
        };
        let port = port.parse().ok().filter(|port| *port != 0)?;
        Some(Self { address: Some(address).filter(|address| !address.is_empty()), port, protocol })
    }
}

impl FromStr for PortFilter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unreadable = || format!("{text:?} is not [ADDRESS:]PORT[/PROTOCOL], such as 443 or 203.0.113.7:443/TCP");
        Self::parse(text.trim()).ok_or_else(unreadable)
    }
}

impl TryFrom<String> for PortFilter {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<PortFilter> for String {
    fn from(filter: PortFilter) -> Self {
        filter.to_string()
    }
}

impl Display for PortFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.address {
            Some(address) if address.contains(':') => write!(f, "[{address}]:{}", self.port)?,
            Some(address) => write!(f, "{address}:{}", self.port)?,
            None => write!(f, "{}", self.port)?,
        }
        self.protocol.map_or(Ok(()), |protocol| write!(f, "/{protocol}"))
    }
}
