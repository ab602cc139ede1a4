//! Where a tenant's driver may be. Names are checked as they resolve, so DNS cannot change the answer.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

/// Amazon's metadata service over IPv6, which is not link-local.
const METADATA_V6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

#[derive(Clone, Debug)]
pub enum Allowed {
    Network(IpNet),
    Host(String),
    /// With its leading dot.
    Suffix(String),
}

impl FromStr for Allowed {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(network) = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            return Ok(Self::Network(network));
        }
        let text = text.trim_end_matches('.').to_ascii_lowercase();
        let name = text.strip_prefix("*.").unwrap_or(&text);
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte)) {
            return Err("give a host, a *.suffix, an IP or a CIDR");
        }
        Ok(if name == text { Self::Host(text) } else { Self::Suffix(format!(".{name}")) })
    }
}

#[derive(Clone)]
pub struct Reach(Arc<[Allowed]>);

impl Reach {
    pub fn new(allowed: &[Allowed]) -> Self {
        Self(allowed.into())
    }

    fn lists(&self, name: &str) -> bool {
        let name = name.trim_end_matches('.');
        self.0.is_empty()
            || self.0.iter().any(|allowed| match allowed {
                Allowed::Host(host) => name == host,
                Allowed::Suffix(suffix) => name.ends_with(suffix),
                Allowed::Network(_) => false,
            })
    }

    /// Only a listed network opens loopback or link-local addresses, since a name can point anywhere.
    fn allows(&self, name: &str, address: IpAddr) -> bool {
        let address = address.to_canonical();
        let is_local = match address {
            IpAddr::V4(ip) => ip.is_loopback() || ip.is_link_local() || ip.octets()[0] == 0,
            IpAddr::V6(ip) => {
                ip.is_loopback() || ip.is_unicast_link_local() || ip.is_unspecified() || ip == METADATA_V6
            }
        };
        let is_in_listed_network =
            self.0.iter().any(|allowed| matches!(allowed, Allowed::Network(network) if network.contains(&address)));
        is_in_listed_network || (!is_local && self.lists(name))
    }

    /// Refuses what can be told without resolving the host.
    pub fn check(&self, url: &Url) -> Result<(), String> {
        let is_allowed = match url.host() {
            Some(Host::Ipv4(ip)) => self.allows("", ip.into()),
            Some(Host::Ipv6(ip)) => self.allows("", ip.into()),
            Some(Host::Domain(name)) => self.lists(name) || self.0.iter().any(|a| matches!(a, Allowed::Network(_))),
            None => false,
        };
        if is_allowed { Ok(()) } else { Err(refusal(url.host_str().unwrap_or_default())) }
    }
}

fn refusal(host: &str) -> String {
    format!("a driver outside kube-system may not be at {host}; an operator can allow it with --tenant-driver-allow")
}

impl Resolve for Reach {
    fn resolve(&self, name: Name) -> Resolving {
        let reach = self.clone();
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<SocketAddr> = found.filter(|found| reach.allows(name.as_str(), found.ip())).collect();
            if allowed.is_empty() {
                Err(refusal(name.as_str()).into())
            } else {
                Ok(Box::new(allowed.into_iter()) as Addrs)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reach(allowed: &[&str]) -> Reach {
        Reach(allowed.iter().map(|text| text.parse().unwrap()).collect())
    }

    #[test]
    fn local_addresses_need_a_listed_network() {
        for local in ["127.0.0.1", "0.0.0.0", "169.254.0.9", "::1", "::ffff:127.0.0.1", "fe80::1"] {
            assert!(!reach(&[]).allows("a.svc", local.parse().unwrap()), "{local}");
            assert!(!reach(&["*.svc"]).allows("a.svc", local.parse().unwrap()), "{local}");
        }
        assert!(reach(&["127.0.0.0/8"]).allows("a.svc", [127, 0, 0, 1].into()));
    }

    #[test]
    fn a_list_shuts_out_everything_else() {
        let address = [192, 0, 2, 1].into();
        assert!(reach(&[]).allows("anywhere.example", address));
        assert!(reach(&["*.svc"]).allows("a.svc", address));
        assert!(!reach(&["*.svc", "b.example", "10.0.0.0/8"]).allows("notsvc", address));
    }
}
