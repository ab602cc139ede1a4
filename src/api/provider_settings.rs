//! The annotations with which a Service sets up the load balancer of a cloud, or of MetalLB and its like.

use std::collections::BTreeMap;

use crate::support::as_meant;

/// How their keys start, in lower case.
const PREFIXES: [&str; 24] = [
    "cloud.google.com/l4-rbs",
    "cloud.google.com/load-balancer-type",
    "cloud.google.com/network-tier",
    "io.cilium/lb-ipam-",
    "kube-vip.io/",
    "kubernetes.civo.com/",
    "kubernetes.io/elb.",
    "lb.stackit.cloud/",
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
    "yandex.cloud/",
];
/// A provider that is not listed gives itself away by these.
const BALANCER_WORDS: [&str; 3] = ["load-balancer", "loadbalancer", "internal-lb"];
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
const PROXY_WORDS: [&str; 3] = ["proxy-protocol", "proxyprotocol", "proxy_protocol_v2.enabled=true"];
const TLS_WORDS: [&str; 5] = ["ssl-cert", "certificate", "cert-id", "tls-secret", "tls-container"];
const OFF: [&str; 5] = ["", "false", "off", "no", "none"];
/// That is how kube-vip is asked to use DHCP.
const ANY_ADDRESS: [&str; 2] = ["0.0.0.0", "::"];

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
    let key = key.to_ascii_lowercase();
    let is_known = PREFIXES.iter().any(|prefix| key.starts_with(prefix));
    (is_known || has(&key, &BALANCER_WORDS) && !super::is_for_berth(&key))
        && !NO_SETTINGS.contains(&name_in(&key).as_str())
}

fn has(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.contains(word))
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
        let is_inner = name == "elb.autocreate" && value.contains("inner");
        Some(if OFF.contains(&value.as_str()) || name == NOT_PRIVATE {
            Self::Other
        } else if ADDRESS_NAMES.contains(&name.as_str()) {
            if ANY_ADDRESS.contains(&value.as_str()) { Self::Other } else { Self::Address }
        } else if is_inner || has(&name, &PRIVATE_WORDS) || is_choice_of_network(&name) && has(&value, &PRIVATE_WORDS) {
            Self::Private
        } else if has(&name, &FIREWALL_WORDS) {
            Self::Firewall
        } else if has(&name, &PROXY_WORDS) || has(&value, &PROXY_WORDS) {
            Self::ProxyProtocol
        } else if has(&name, &TLS_WORDS) || value.contains("tls-secret") {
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

/// What makes a Service's balancer private besides an annotation that says so: its class, or its provider's default.
pub fn implied_privacy(class: Option<&str>, annotations: &BTreeMap<String, String>) -> Option<String> {
    const AWS: &str = "service.beta.kubernetes.io/aws-load-balancer-";
    let of_aws =
        |name: &str| annotations.get(&format!("{AWS}{name}")).map(|value| as_meant(value).to_ascii_lowercase());
    if let Some(class) = class.filter(|class| has(class, &PRIVATE_WORDS) || has(class, &["tailscale"])) {
        return Some(format!("the class {class}"));
    }
    let has_aws_controller = matches!(class, Some("service.k8s.aws/nlb" | "eks.amazonaws.com/nlb"))
        || matches!(of_aws("type").as_deref(), Some("external" | "nlb-ip"));
    let has_chosen = || of_aws("scheme").is_some() || of_aws("internal").is_some();
    (has_aws_controller && !has_chosen()).then(|| format!("its lack of {AWS}scheme"))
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
            ("kube-vip.io/loadbalancerIPs".into(), "0.0.0.0", Some(Other)),
            ("yandex.cloud/load-balancer-type".into(), "internal", Some(Private)),
            ("lb.stackit.cloud/internal-lb".into(), "true", Some(Private)),
            ("cloud.example/load-balancer-private".into(), "true", Some(Private)),
            ("kubernetes.io/elb.autocreate".into(), r#"{"type":"inner"}"#, Some(Private)),
            (
                "service.kubernetes.io/ibm-load-balancer-cloud-provider-enable-features".into(),
                "proxy-protocol",
                Some(ProxyProtocol),
            ),
            ("loadbalancer.openstack.org/default-tls-container-ref".into(), "a", Some(Tls)),
            (beta("linode-loadbalancer-port-443"), r#"{"tls-secret-name": "a"}"#, Some(Tls)),
        ];
        for (key, value, setting) in cases {
            assert_eq!(ProviderSetting::of(&key, value), setting, "{key}: {value}");
        }
    }

    #[test]
    fn a_class_or_a_default_can_make_a_balancer_private() {
        let is_private = |class, annotations: &[(&str, &str)]| {
            let key = |name| format!("service.beta.kubernetes.io/aws-load-balancer-{name}");
            implied_privacy(class, &annotations.iter().map(|(name, value)| (key(name), (*value).into())).collect())
                .is_some()
        };
        for class in ["networking.gke.io/l4-regional-internal", "tailscale", "service.k8s.aws/nlb"] {
            assert!(is_private(Some(class), &[]), "{class}");
        }
        assert!(is_private(None, &[("type", "external")]) && !is_private(None, &[("type", "nlb")]));
        assert!(!is_private(Some("service.k8s.aws/nlb"), &[("scheme", "internet-facing")]));
        assert!(!is_private(Some("networking.gke.io/l4-regional-external"), &[]));
    }
}
