//! The annotations with which a Service sets up the load balancer of a cloud, or of MetalLB and its like.

use crate::support::as_meant;

/// How their keys start, in lower case.
const PREFIXES: [&str; 22] = [
    "cloud.google.com/l4-rbs",
    "cloud.google.com/load-balancer-type",
    "cloud.google.com/network-tier",
    "io.cilium/lb-ipam-",
    "kube-vip.io/",
    "kubernetes.civo.com/",
    "kubernetes.io/elb.",
    "lbipam.cilium.io/",
    "load-balancer.hetzner.cloud/",
    "loadbalancer.openstack.org/",
    "metallb.io/",
    "metallb.universe.tf/",
    "networking.gke.io/",
    "oci-network-load-balancer.oraclecloud.com/",
    "oci.oraclecloud.com/",
    "purelb.io/",
    "service.beta.kubernetes.io/",
    "service.cloud.tencent.com/",
    "service.k8s.alibaba/",
    "service.kubernetes.io/ibm-",
    "service.kubernetes.io/qcloud-",
    "service.kubernetes.io/tke-",
];
/// Berth follows the first, and the providers' controllers write the others.
const NO_SETTINGS: [&str; 5] =
    ["load-balancer-source-ranges", "ip-allocated-from-pool", "viphost", "allocated-by", "allocated-from"];

const ADDRESS_NAMES: [&str; 6] =
    ["loadbalancerips", "ips", "lb-ipam-ips", "addresses", "azure-load-balancer-ipv4", "azure-load-balancer-ipv6"];
const PRIVATE_WORDS: [&str; 4] = ["internal", "private", "intranet", "disable-public"];
/// It chooses how the balancer reaches the nodes.
const NOT_PRIVATE: &str = "use-private-ip";
const FIREWALL_WORDS: [&str; 8] =
    ["security-group", "prefix-list", "-allowed-", "allow-rules", "deny-rules", "acl-", "firewall", "whitelist"];
const PROXY_WORDS: [&str; 2] = ["proxy-protocol", "proxyprotocol"];
const TLS_WORDS: [&str; 4] = ["ssl-cert", "certificate", "cert-id", "tls-secret"];
const OFF: [&str; 5] = ["", "false", "off", "no", "none"];

/// What such an annotation asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProviderSetting {
    Address,
    /// A balancer that cannot be reached from the internet.
    Private,
    /// Some other way to keep clients out.
    Firewall,
    ProxyProtocol,
    /// The balancer ends TLS, so its pods speak plain text.
    Tls,
    Other,
}

pub fn is_for_provider(key: &str) -> bool {
    let has_prefix = |prefix: &&str| key.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    PREFIXES.iter().any(has_prefix) && !NO_SETTINGS.contains(&name_in(key).as_str())
}

fn name_in(key: &str) -> String {
    key.split_once('/').map_or(key, |(_, name)| name).to_ascii_lowercase()
}

impl ProviderSetting {
    /// It goes by words, and not by a list of keys, so that a key which is new to Berth keeps a port closed too.
    pub fn of(key: &str, value: &str) -> Option<Self> {
        if !is_for_provider(key) {
            return None;
        }
        let name = name_in(key);
        let value = as_meant(value).to_ascii_lowercase();
        let has = |text: &str, words: &[&str]| words.iter().any(|word| text.contains(word));
        Some(if OFF.contains(&value.as_str()) || name == NOT_PRIVATE {
            Self::Other
        } else if ADDRESS_NAMES.contains(&name.as_str()) {
            Self::Address
        } else if has(&name, &PRIVATE_WORDS) || is_choice_of_network(&name) && has(&value, &PRIVATE_WORDS) {
            Self::Private
        } else if has(&name, &FIREWALL_WORDS) {
            Self::Firewall
        } else if has(&name, &PROXY_WORDS) || value.contains("proxy_protocol_v2.enabled=true") {
            Self::ProxyProtocol
        } else if has(&name, &TLS_WORDS) {
            Self::Tls
        } else {
            Self::Other
        })
    }

    /// What it asks for, if a port that lacks this lets in other clients or gives its pods other bytes.
    pub fn safeguard(self) -> Option<&'static str> {
        match self {
            Self::Private => Some("a private balancer"),
            Self::Firewall => Some("a firewall"),
            Self::ProxyProtocol => Some("the PROXY protocol"),
            Self::Tls => Some("a balancer that ends TLS"),
            Self::Address | Self::Other => None,
        }
    }
}

/// Other values, such as names and tags, may say "internal" and mean nothing by it.
fn is_choice_of_network(name: &str) -> bool {
    ["scheme", "type", "network", "pool", "group", "subnets"].iter().any(|end| name.ends_with(end))
}

#[cfg(test)]
mod tests {
    use super::ProviderSetting::*;
    use super::*;

    #[test]
    fn each_provider_is_understood() {
        let beta = |name: &str| format!("service.beta.kubernetes.io/{name}");
        let cases = [
            (beta("aws-load-balancer-scheme"), " Internal", Some(Private)),
            (beta("aws-load-balancer-scheme"), "internet-facing", Some(Other)),
            (beta("aws-load-balancer-internal"), "0.0.0.0/0", Some(Private)),
            (beta("azure-load-balancer-internal"), "“true”", Some(Private)),
            (beta("azure-load-balancer-internal"), "False", Some(Other)),
            (beta("alibaba-cloud-loadbalancer-address-type"), "intranet", Some(Private)),
            (beta("do-loadbalancer-network"), "INTERNAL", Some(Private)),
            (beta("aws-load-balancer-name"), "internal-tools", Some(Other)),
            (beta("aws-load-balancer-security-groups"), "sg-1", Some(Firewall)),
            (beta("azure-allowed-service-tags"), "ApiManagement", Some(Firewall)),
            (beta("aws-load-balancer-proxy-protocol"), "*", Some(ProxyProtocol)),
            (beta("aws-load-balancer-ssl-cert"), "arn:aws:acm:1", Some(Tls)),
            (beta("load-balancer-source-ranges"), "10.0.0.0/8", None),
            ("networking.gke.io/load-balancer-type".into(), "Internal", Some(Private)),
            ("service.kubernetes.io/qcloud-loadbalancer-internal-subnetid".into(), "subnet-1", Some(Private)),
            ("service.kubernetes.io/topology-mode".into(), "Auto", None),
            ("cloud.google.com/neg".into(), "{\"ingress\":true}", None),
            ("load-balancer.hetzner.cloud/disable-public-network".into(), "true", Some(Private)),
            ("load-balancer.hetzner.cloud/use-private-ip".into(), "true", Some(Other)),
            ("metallb.io/address-pool".into(), "private-v4", Some(Private)),
            ("metallb.io/loadBalancerIPs".into(), "203.0.113.7", Some(Address)),
            ("metallb.io/ip-allocated-from-pool".into(), "private", None),
            ("lbipam.cilium.io/ips".into(), "203.0.113.7", Some(Address)),
        ];
        for (key, value, setting) in cases {
            assert_eq!(ProviderSetting::of(&key, value), setting, "{key}: {value}");
        }
    }
}
