//! Where a listener is. Every type here admits only text that means nothing special to nginx.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::{fmt, io};

use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoStaticStr};
use tokio::net::TcpSocket;

use crate::hooks::server::Map;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter, EnumString, IntoStaticStr)]
#[strum(serialize_all = "UPPERCASE", ascii_case_insensitive)]
pub enum Protocol {
    Tcp,
    Udp,
    Http,
    Https,
}

impl Protocol {
    pub fn has_rules(self) -> bool {
        matches!(self, Self::Http | Self::Https)
    }
}

/// A socket that nginx or the relay binds. TCP, HTTP and HTTPS compete for the same ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Socket {
    Tcp(SocketAddr),
    Udp(SocketAddr),
}

impl Socket {
    pub fn address(self) -> SocketAddr {
        match self {
            Self::Tcp(address) | Self::Udp(address) => address,
        }
    }

    pub fn protocol(self) -> Protocol {
        match self {
            Self::Tcp(_) => Protocol::Tcp,
            Self::Udp(_) => Protocol::Udp,
        }
    }

    /// Binds and releases the socket. nginx would need seconds to find out, and then drop the
    /// whole reload.
    pub fn try_bind(self) -> Result<()> {
        self.bind_and_release().with_context(|| format!("cannot bind {self}"))
    }

    fn bind_and_release(self) -> io::Result<()> {
        match self {
            Self::Tcp(address) => {
                let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
                socket.set_reuseaddr(true)?;
                socket.bind(address)?;
            }
            Self::Udp(address) => {
                UdpSocket::bind(address)?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.protocol(), self.address())
    }
}

/// A port of a balancer or, for HTTP and HTTPS, a host and path under that port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub address: SocketAddr,
    pub protocol: Protocol,
    pub domain: Option<Domain>,
    pub url: Option<UrlPath>,
}

impl Place {
    /// Whether an `lbSpec` or `lbInfo` names a listener rather than a balancer.
    pub fn is_named_by(map: &Map) -> bool {
        let keys = ["listenerPort", "listenerProtocol", "listenerID"];
        keys.iter().any(|key| field(map, key).is_some())
    }

    pub fn parse(balancer: IpAddr, map: &Map) -> Result<Self> {
        let port = field(map, "listenerPort").and_then(|port| port.parse().ok());
        let port = port.filter(|&port| port != 0).context("listenerPort must be 1 to 65535")?;
        let protocol: Protocol = field(map, "listenerProtocol")
            .and_then(|protocol| protocol.parse().ok())
            .context("listenerProtocol must be TCP, UDP, HTTP or HTTPS")?;
        let domain = field(map, "domain").map(|text| text.to_owned().try_into()).transpose()?;
        let url = field(map, "url").map(|text| text.to_owned().try_into()).transpose()?;
        ensure!(
            protocol.has_rules() || (domain.is_none() && url.is_none()),
            "domain and url need an HTTP or HTTPS listener"
        );
        Ok(Self { address: SocketAddr::new(balancer, port), protocol, domain, url })
    }

    pub fn socket(&self) -> Socket {
        match self.protocol {
            Protocol::Udp => Socket::Udp(self.address),
            _ => Socket::Tcp(self.address),
        }
    }

    pub fn path(&self) -> &str {
        self.url.as_ref().map_or("/", |url| &url.0)
    }

    /// Whether it is an HTTP or HTTPS listener with neither a host nor a path.
    pub fn is_bare_port(&self) -> bool {
        self.protocol.has_rules() && self.domain.is_none() && self.url.is_none()
    }

    pub fn shares_host(&self, other: &Self) -> bool {
        self.address == other.address && self.protocol == other.protocol && self.domain == other.domain
    }

    /// Whether both would receive the same traffic.
    pub fn coincides(&self, other: &Self) -> bool {
        self.shares_host(other) && self.path() == other.path()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.protocol, self.address)?;
        match &self.domain {
            Some(domain) => write!(f, " {}{}", domain.as_str(), self.path()),
            None if self.url.is_some() => write!(f, " {}", self.path()),
            None => Ok(()),
        }
    }
}

/// A lower-case host name, optionally under a leading `*.`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Domain(String);

impl Domain {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Domain {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let is_label = |label: &str| (1..=63).contains(&label.len()) && is_made_of(label, "-_");
        let name = text.strip_prefix("*.").unwrap_or(&text);
        ensure!(
            text.len() <= 253 && name.split('.').all(is_label),
            "domain must be a host name such as example.com or *.example.com"
        );
        Ok(Self(text.to_ascii_lowercase()))
    }
}

/// A prefix of request paths.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct UrlPath(String);

impl TryFrom<String> for UrlPath {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        const PUNCTUATION: &str = "/-._~+=:@,";
        ensure!(
            text.starts_with('/') && text.len() <= 200 && is_made_of(&text, PUNCTUATION),
            "url must start with / and hold at most 200 letters, digits and {PUNCTUATION}"
        );
        // nginx normalises these out of a request, so the rule could never match.
        ensure!(
            !["//", "/./", "/../"].iter().any(|segment| text.contains(segment)),
            "url must not hold an empty, . or .. segment"
        );
        Ok(Self(text))
    }
}

/// A map's value, where empty means absent.
pub fn field<'a>(map: &'a Map, key: &str) -> Option<&'a str> {
    map.get(key).map(String::as_str).filter(|value| !value.is_empty())
}

/// Whether `text` has only ASCII letters, digits and the given punctuation.
pub fn is_made_of(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// Whether `ip` can be one machine's address.
pub fn is_unicast(ip: IpAddr) -> bool {
    let ip = ip.to_canonical();
    !ip.is_unspecified() && !ip.is_multicast() && ip != IpAddr::from([255; 4])
}
