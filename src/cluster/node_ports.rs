//! The ports that Kubernetes and its usual companions use at every node's address.

use std::ops::RangeInclusive;

use berth_actors::model::ObjectRef;

use super::NODES;

/// Unless the API server is given another range.
pub const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;

/// No object names these, so they are the programs' defaults.
pub const NODES_OWN_PORTS: [RangeInclusive<u16>; 16] = [
    22..=22,       // SSH
    179..=179,     // BGP
    2379..=2381,   // etcd
    4240..=4240,   // Cilium's health checks
    4789..=4789,   // VXLAN
    4799..=4799,   // the tunnel of Berth's agents
    5473..=5473,   // Calico's Typha
    6081..=6081,   // Geneve
    6443..=6443,   // the API server
    7946..=7946,   // MetalLB's speakers
    8472..=8472,   // VXLAN, as Flannel and Cilium have it
    9345..=9345,   // RKE2's supervisor
    10248..=10250, // the kubelet, and kube-proxy's metrics
    10255..=10259, // the kubelet, kube-proxy, the controller managers and the scheduler
    51820..=51821, // WireGuard
    51871..=51871, // WireGuard, as Cilium has it
];

/// What a Service with a node port outside [`NODE_PORTS`] can be looked up by.
pub fn every_node() -> ObjectRef {
    NODES.object("", "*")
}
