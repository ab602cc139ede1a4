//! What stands behind a port.

use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Attributes, Millis, ObjectRef, Protocol};

/// Where traffic goes. It names everything that the address depends on, so a new IP or node port
/// is a new target.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Target {
    Pod {
        pod: ObjectRef,
        uid: Arc<str>,
        ip: Arc<str>,
        port: u16,
        protocol: Protocol,
    },
    Node {
        node: Arc<str>,
        ip: Arc<str>,
        service: ObjectRef,
        port: u16,
        node_port: u16,
        protocol: Protocol,
    },
    /// An address that the driver takes as it is.
    Address(Arc<str>),
    /// An IP and port that no object of the cluster stands behind.
    Host {
        ip: Arc<str>,
        port: u16,
        protocol: Protocol,
    },
}

impl Target {
    /// Its IP and port, unless it is a driver's own kind of address or has no IP.
    pub fn socket(&self) -> Option<SocketAddr> {
        match self {
            Self::Pod { ip, port, .. } | Self::Node { ip, node_port: port, .. } | Self::Host { ip, port, .. } => {
                Some(SocketAddr::new(ip.parse().ok()?, *port))
            }
            Self::Address(_) => None,
        }
    }

    /// What tells its pod, node or host from others, whatever the port.
    pub(crate) fn host(&self) -> &Arc<str> {
        match self {
            Self::Pod { uid: host, .. } | Self::Node { node: host, .. } => host,
            Self::Address(host) | Self::Host { ip: host, .. } => host,
        }
    }

    /// The namespace of the pod or Service that stands behind it.
    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::Pod { pod: object, .. } | Self::Node { service: object, .. } => Some(object.namespace()),
            Self::Host { .. } | Self::Address(_) => None,
        }
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod { pod, port, .. } => write!(f, "{pod}:{port}"),
            Self::Node { node, node_port, .. } => write!(f, "node/{node}:{node_port}"),
            Self::Address(address) => f.write_str(address),
            Self::Host { ip, port, .. } => write!(f, "{ip}:{port}"),
        }
    }
}

/// How a target is to be registered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BackendSpec {
    /// What the driver gets with it, such as a weight.
    pub parameters: Arc<Attributes>,
    /// Register it again this often, even when nothing changed.
    pub resync: Option<Millis>,
    /// It keeps its open flows, and gets no new ones.
    pub terminating: bool,
    /// Set by the balancer: other backends stay only until this one is registered.
    pub successor: bool,
    /// The object that put it behind the listener, if that is not the claim.
    pub route: Option<ObjectRef>,
}

impl BackendSpec {
    /// Whether its registration lets another backend go, or stops new flows. It then counts as a removal.
    pub(crate) fn is_urgent(&self) -> bool {
        self.successor || self.terminating
    }

    /// Whether a driver that has `self` need not hear of `other`.
    pub(super) fn registers_like(&self, other: &Self) -> bool {
        self.parameters == other.parameters && self.resync == other.resync && self.terminating == other.terminating
    }
}
