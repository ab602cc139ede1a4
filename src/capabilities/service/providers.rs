//! What each implementation of `LoadBalancer` Services needs, refuses and says. A provider is a row
//! of data, and no code asks which one it has.

use std::time::Duration;

use crate::api::Provider;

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
    pub node_ports: NodePorts,
    pub ranges: RangesHold,
    /// Its listeners serve TCP and UDP together, through one node port.
    pub merges_pairs: bool,
    pub limit: Option<Limit>,
    /// How many ports, both ends of the range among them, must always be listed.
    pub anchors: usize,
    /// Its addresses are the nodes' own, and every change of ports restarts it.
    pub uses_host_ports: bool,
    /// It withdraws the address when a slice is deleted, or when there is none.
    pub keeps_slices: bool,
    pub signals: Signals,
}

/// How a Service asks for an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AddressRequest {
    /// It cannot, with what to do instead.
    Impossible(&'static str),
    /// The annotation for an IPv4 address, and the one for an IPv6 address.
    Annotation(&'static str, &'static str),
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
}

/// The reasons of its Events, and the types of its conditions.
#[derive(Clone, Copy)]
pub struct Signals {
    pub started: &'static [&'static str],
    pub succeeded: &'static [&'static str],
    pub failed: &'static [&'static str],
    /// Each is an error while it is False.
    pub conditions: &'static [&'static str],
    /// How long after a port was added it may take to say anything.
    pub quiet: Duration,
}

/// The provider is unknown, so it may use the words of any.
const ANY: Signals = Signals {
    started: &["EnsuringLoadBalancer"],
    succeeded: &[
        "EnsuredLoadBalancer",
        "UpdatedLoadBalancer",
        "IPAllocated",
        "nodeAssigned",
        "SuccessfullyReconciled",
        "SyncLoadBalancerSuccessful",
    ],
    failed: &[
        "SyncLoadBalancerFailed",
        "UpdateLoadBalancerFailed",
        "DeleteLoadBalancerFailed",
        "UnAvailableLoadBalancer",
        "AllocationFailed",
        "LoadBalancerFailed",
        "announceFailed",
        "syncLoadBalancer",
        "FailedBuildModel",
        "FailedDeployModel",
        "SyncExternalLoadBalancerFailed",
    ],
    conditions: &["cilium.io/IPAMRequestSatisfied"],
    quiet: Duration::from_millis(500),
};
/// It only announces an address, so a new port needs nothing from it.
const ANNOUNCER: Signals = Signals { quiet: Duration::from_millis(250), ..ANY };
/// It has a cloud's API to call before it knows.
const CLOUD: Signals = Signals { quiet: Duration::from_secs(10), ..ANY };
const SILENT: Signals = Signals { started: &[], succeeded: &[], failed: &[], conditions: &[], quiet: Duration::ZERO };

const GENERIC: Preset = Preset {
    address: AddressRequest::Impossible("name the provider, or set its own annotation under annotations"),
    returns_addresses: false,
    class: None,
    refuses_class: false,
    annotations: &[],
    node_ports: NodePorts::OnUnlessRefused,
    ranges: RangesHold::Unknown,
    merges_pairs: false,
    limit: None,
    anchors: 0,
    uses_host_ports: false,
    keeps_slices: false,
    signals: ANY,
};

const fn annotation(key: &'static str) -> AddressRequest {
    AddressRequest::Annotation(key, key)
}

impl Provider {
    pub(crate) const fn preset(self) -> Preset {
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
                ranges: RangesHold::AtTheAddress,
                ..GENERIC
            },
            Self::Aws => Preset {
                address: AddressRequest::Impossible(
                    "set service.beta.kubernetes.io/aws-load-balancer-eip-allocations under annotations",
                ),
                class: Some("service.k8s.aws/nlb"),
                annotations: &[
                    // With ip targets it looks on each pod for a port named as the Service's is, and fails.
                    ("service.beta.kubernetes.io/aws-load-balancer-nlb-target-type", "instance"),
                    // The default check is TCP to each node port, which a UDP or empty port fails.
                    ("service.beta.kubernetes.io/aws-load-balancer-healthcheck-port", "10256"),
                    ("service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol", "HTTP"),
                    ("service.beta.kubernetes.io/aws-load-balancer-healthcheck-path", "/healthz"),
                    ("service.beta.kubernetes.io/aws-load-balancer-enable-tcp-udp-listener", "true"),
                ],
                node_ports: NodePorts::Required,
                merges_pairs: true,
                limit: Some(Limit::PerBalancer(50)),
                signals: CLOUD,
                ranges: RangesHold::Everywhere,
                ..GENERIC
            },
            Self::Gke => Preset {
                address: AddressRequest::LoadBalancerIp,
                class: Some("networking.gke.io/l4-regional-external"),
                // Above 5 ports a forwarding rule spans a range. It is made anew, cutting every port,
                // whenever that range changes.
                anchors: 6,
                signals: CLOUD,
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
                limit: Some(Limit::PerCluster(300)),
                signals: CLOUD,
                ranges: RangesHold::Everywhere,
                ..GENERIC
            },
        }
    }
}
