//! What each implementation of `LoadBalancer` Services needs, refuses and says. A provider is a row
//! of data, and no code asks which one it has.

use std::time::Duration;

use super::signals::{ANNOUNCER, ANY, CLOUD, SILENT, SLOW_CLOUD, Signals};
use crate::api::Provider;
use crate::cluster::Labels;

#[derive(Clone, Copy)]
pub struct Preset {
    pub address: AddressRequest,
    /// Whether a Service that was deleted can ask for the address that the provider had picked for it.
    pub returns_addresses: bool,
    /// The class of a pool that names none.
    pub class: Option<&'static str>,
    /// Its controller skips every Service that has a class.
    pub refuses_class: bool,
    /// What sharing needs. A pool may not give these another value.
    pub annotations: &'static [(&'static str, &'static str)],
    /// An annotation that a pool has to give, and why.
    pub needs_annotation: Option<(&'static str, &'static str)>,
    /// One that it must not turn on, and why.
    pub refuses_annotation: Option<(&'static str, &'static str)>,
    /// Why the node agents cannot work behind it, and what to use instead.
    pub refuses_agent: Option<&'static str>,
    pub has_udp: bool,
    /// It may serve only the protocol of the first port. For each that it serves, it sets an annotation whose name
    /// starts with this one, where PROTOCOL is `tcp`, `udp`, or `l3` for both.
    pub protocol_proof: Option<&'static str>,
    pub node_ports: NodePorts,
    pub ranges: RangesHold,
    /// The usual quota of its firewall, which takes a rule for each port and source range.
    pub firewall_rules: Option<u32>,
    /// Its listeners serve TCP and UDP together, and it replaces one when a half comes or goes.
    pub merges_pairs: bool,
    pub limit: Option<Limit>,
    /// How many ports, both ends of the range among them, must always be listed.
    pub anchors: usize,
    /// Its addresses are the nodes' own, and every change of ports restarts it.
    pub uses_host_ports: bool,
    /// It withdraws the address when a slice is deleted, or when there is none.
    pub keeps_slices: bool,
    /// It keeps one backend for each address of a Service, so one slice must have all the ports that lead there.
    pub merges_slices: bool,
    /// The Service's status lists the ports that it serves, or is about to.
    pub lists_ports: bool,
    /// How long it takes to send traffic to a new pod, if it sends to pods itself.
    pub registration: Option<Duration>,
    pub signals: Signals,
}

/// How a Service asks for an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AddressRequest {
    /// It cannot, with what to do instead.
    Impossible(&'static str),
    /// The annotation for an IPv4 address, and the one for an IPv6 address.
    Annotation(&'static str, &'static str),
    /// The field `loadBalancerIP`, for IPv4 only.
    LoadBalancerIp,
    /// Berth writes the status itself.
    Status,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodePorts {
    OffUnlessAsked,
    OnUnlessRefused,
    Required,
}

/// Where a Service's source ranges keep clients out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RangesHold {
    Nowhere,
    Unknown,
    /// A node port bypasses them.
    AtTheAddress,
    /// The cloud's firewall guards the node ports too.
    Everywhere,
}

/// The most ports.
#[derive(Clone, Copy)]
pub enum Limit {
    PerBalancer(usize),
    /// For all of the cluster's Services together.
    PerCluster(usize),
    /// For each balancer, and so low that it lowers a pool's `maxListeners` rather than refusing the pool.
    Cap(usize),
}

pub const INSTEAD_OF_AGENT_ON_CILIUM: &str = "Cilium takes packets before the agent's rules see them; to keep the \
    client's address there, give the pool the annotation service.cilium.io/forwarding-mode: dsr";

const GENERIC: Preset = Preset {
    address: AddressRequest::Impossible("name the provider, or set its own annotation under annotations"),
    returns_addresses: false,
    class: None,
    refuses_class: false,
    annotations: &[],
    needs_annotation: None,
    refuses_annotation: None,
    refuses_agent: None,
    has_udp: true,
    protocol_proof: None,
    node_ports: NodePorts::OnUnlessRefused,
    ranges: RangesHold::Unknown,
    firewall_rules: None,
    merges_pairs: false,
    limit: None,
    anchors: 0,
    uses_host_ports: false,
    keeps_slices: false,
    merges_slices: false,
    lists_ports: false,
    registration: None,
    signals: ANY,
};

const AWS_SECURITY_GROUPS: &str = "service.beta.kubernetes.io/aws-load-balancer-security-groups";
const AWS: Preset = Preset {
    address: AddressRequest::Impossible(
        "set service.beta.kubernetes.io/aws-load-balancer-eip-allocations under annotations",
    ),
    class: Some("service.k8s.aws/nlb"),
    annotations: &[
        // With ip targets it looks on each pod for a port named as the Service's is, unless the
        // security group is the operator's.
        ("service.beta.kubernetes.io/aws-load-balancer-nlb-target-type", "instance"),
        // The default check is TCP to each node port, which a UDP or empty port fails.
        ("service.beta.kubernetes.io/aws-load-balancer-healthcheck-port", "10256"),
        ("service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol", "HTTP"),
        ("service.beta.kubernetes.io/aws-load-balancer-healthcheck-path", "/healthz"),
        ("service.beta.kubernetes.io/aws-load-balancer-enable-tcp-udp-listener", "true"),
    ],
    node_ports: NodePorts::Required,
    firewall_rules: Some(60),
    merges_pairs: true,
    lists_ports: true,
    limit: Some(Limit::PerBalancer(50)),
    signals: CLOUD,
    ranges: RangesHold::Everywhere,
    ..GENERIC
};
const AWS_IP: Preset = Preset {
    annotations: &[
        ("service.beta.kubernetes.io/aws-load-balancer-nlb-target-type", "ip"),
        ("service.beta.kubernetes.io/aws-load-balancer-manage-backend-security-group-rules", "false"),
        // Without the last two, a port with no healthy pod in a zone takes that zone out of DNS for all.
        (
            "service.beta.kubernetes.io/aws-load-balancer-target-group-attributes",
            "preserve_client_ip.enabled=true,load_balancing.cross_zone.enabled=true,\
             target_group_health.dns_failover.minimum_healthy_targets.count=off",
        ),
        ("service.beta.kubernetes.io/aws-load-balancer-healthcheck-port", "traffic-port"),
        ("service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol", "TCP"),
        ("service.beta.kubernetes.io/aws-load-balancer-enable-tcp-udp-listener", "true"),
    ],
    refuses_agent: Some("it sends traffic straight to pods, which see the client's address without the agent"),
    needs_annotation: Some((AWS_SECURITY_GROUPS, "a security group of your own, which decides who may connect")),
    node_ports: NodePorts::OffUnlessAsked,
    ranges: RangesHold::Nowhere,
    firewall_rules: None,
    registration: Some(Duration::from_secs(180)),
    ..AWS
};
/// One that kubernetes/cloud-provider's controller runs.
const SMALL_CLOUD: Preset = Preset {
    address: AddressRequest::Impossible("it picks them itself"),
    refuses_class: true,
    refuses_agent: Some(
        "its balancers proxy, and so hide the client from the node; use its annotation for the PROXY protocol",
    ),
    node_ports: NodePorts::Required,
    signals: CLOUD,
    ..GENERIC
};
const HETZNER_TYPE: &str = "load-balancer.hetzner.cloud/type";
const HETZNER: Preset = Preset { has_udp: false, ranges: RangesHold::Nowhere, ..SMALL_CLOUD };

const fn annotation(key: &'static str) -> AddressRequest {
    AddressRequest::Annotation(key, key)
}

impl Provider {
    /// Whether source ranges hold on its Services, where they have node ports. `None` if that depends.
    pub(crate) fn holds_ranges(self) -> Option<bool> {
        match self.preset(&Labels::new()).ranges {
            RangesHold::Nowhere => Some(false),
            RangesHold::Everywhere => Some(true),
            RangesHold::Unknown | RangesHold::AtTheAddress => None,
        }
    }

    /// Some of a pool's `annotations` choose between its kinds of balancer.
    pub(crate) fn preset(self, annotations: &Labels) -> Preset {
        let has = |key: &str, value: &str| annotations.get(key).is_some_and(|it| it.trim().eq_ignore_ascii_case(value));
        match self {
            Self::Generic => GENERIC,
            Self::Static => Preset {
                address: AddressRequest::Status,
                returns_addresses: true,
                // Nobody serves it, so the cluster's default implementation leaves the Service alone.
                class: Some("berth.dev/static"),
                node_ports: NodePorts::OffUnlessAsked,
                signals: SILENT,
                ranges: RangesHold::AtTheAddress,
                ..GENERIC
            },
            Self::Metallb => Preset {
                address: annotation("metallb.io/loadBalancerIPs"),
                returns_addresses: true,
                node_ports: NodePorts::OffUnlessAsked,
                signals: ANNOUNCER,
                ranges: RangesHold::AtTheAddress,
                ..GENERIC
            },
            Self::Cilium => Preset {
                address: annotation("lbipam.cilium.io/ips"),
                refuses_agent: Some(INSTEAD_OF_AGENT_ON_CILIUM),
                merges_slices: true,
                returns_addresses: true,
                signals: ANNOUNCER,
                ranges: RangesHold::AtTheAddress,
                ..GENERIC
            },
            Self::KubeVip => Preset {
                address: annotation("kube-vip.io/loadbalancerIPs"),
                returns_addresses: true,
                // It remembers only the slice that changed last, so one empty port would silence all.
                annotations: &[("kube-vip.io/allow-reconcile-without-endpoints", "true")],
                node_ports: NodePorts::OffUnlessAsked,
                keeps_slices: true,
                signals: ANNOUNCER,
                ranges: RangesHold::AtTheAddress,
                ..GENERIC
            },
            Self::K3s => Preset {
                address: AddressRequest::Impossible("its addresses are those of the nodes"),
                refuses_class: true,
                node_ports: NodePorts::OffUnlessAsked,
                // Each port is a container on every node.
                limit: Some(Limit::PerBalancer(200)),
                uses_host_ports: true,
                refuses_agent: Some(
                    "ServiceLB hides the client's address; turn it off, and use provider static or metallb",
                ),
                ranges: RangesHold::AtTheAddress,
                ..GENERIC
            },
            // The operator's security group decides who may connect.
            Self::Aws if annotations.contains_key(AWS_SECURITY_GROUPS) => {
                Preset { ranges: RangesHold::Unknown, firewall_rules: None, ..AWS }
            }
            Self::Aws => AWS,
            Self::AwsIp => AWS_IP,
            Self::Gke => Preset {
                address: AddressRequest::LoadBalancerIp,
                class: Some("networking.gke.io/l4-regional-external"),
                // Above 5 ports a forwarding rule spans a range. It is made anew, cutting every port,
                // whenever that range changes.
                anchors: 6,
                protocol_proof: Some("service.kubernetes.io/PROTOCOL-forwarding-rule"),
                // Without a slice it attaches no node.
                keeps_slices: true,
                signals: SLOW_CLOUD,
                ranges: RangesHold::Everywhere,
                ..GENERIC
            },
            Self::Azure => Preset {
                address: AddressRequest::Annotation(
                    "service.beta.kubernetes.io/azure-load-balancer-ipv4",
                    "service.beta.kubernetes.io/azure-load-balancer-ipv6",
                ),
                refuses_class: true,
                node_ports: NodePorts::Required,
                refuses_annotation: Some((
                    "service.beta.kubernetes.io/azure-load-balancer-enable-high-availability-ports",
                    "it probes only the first port, so one tenant's pods would decide for all",
                )),
                refuses_agent: Some(
                    "a port's list would drop its health probes; without the agent, each list gets a balancer",
                ),
                limit: Some(Limit::PerCluster(300)),
                signals: CLOUD,
                ranges: RangesHold::Everywhere,
                ..GENERIC
            },
            Self::Hetzner if has(HETZNER_TYPE, "lb31") => Preset { limit: Some(Limit::Cap(30)), ..HETZNER },
            Self::Hetzner if has(HETZNER_TYPE, "lb21") => Preset { limit: Some(Limit::Cap(15)), ..HETZNER },
            Self::Hetzner => Preset { limit: Some(Limit::Cap(5)), ..HETZNER },
            Self::Digitalocean => Preset { merges_pairs: true, ..SMALL_CLOUD },
            Self::Oci if has("oci.oraclecloud.com/load-balancer-type", "nlb") => {
                Preset { merges_pairs: true, limit: Some(Limit::Cap(50)), ..SMALL_CLOUD }
            }
            Self::Oci => Preset { has_udp: false, limit: Some(Limit::Cap(16)), ..SMALL_CLOUD },
        }
    }
}
