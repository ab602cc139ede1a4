//! What sources ask for: ports, and the members behind them.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Attributes, ListenerKey, Millis, ObjectRef, Protocol, Route};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub claim: ObjectRef,
    pub uid: String,
    /// The Service or Pod that a hand-written claim points at.
    pub target: Option<ObjectRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub owner: Owner,
    /// When the asking object was made. The oldest waiting claim is served first.
    pub created: Millis,
    pub ports: Vec<PortAsk>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortAsk {
    /// An unnamed port's name is its number.
    pub name: String,
    /// The owner's own port: the number it would like, and what it is known by across edits.
    pub wanted: ListenerKey,
    /// This number or none.
    pub exact: Option<u16>,
    /// The first wanted number of the run of consecutive ports that it belongs to.
    pub run: Option<u16>,
    pub settings: Attributes,
}

impl PortAsk {
    pub fn new(port: u16, protocol: Protocol) -> Self {
        let wanted = ListenerKey::new(port, protocol);
        Self { name: port.to_string(), wanted, exact: None, run: None, settings: Attributes::new() }
    }

    pub fn route(&self) -> Option<&Route> {
        self.wanted.route.as_deref()
    }

    /// The listener that serves this ask on `port`.
    pub fn at(&self, port: u16) -> ListenerKey {
        ListenerKey { port, ..self.wanted.clone() }
    }

    /// Whether `other` is this port with a new number.
    pub fn is_namesake(&self, other: &Self) -> bool {
        self.name == other.name && self.at(0) == other.at(0)
    }
}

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
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub parameters: Arc<Attributes>,
    /// Register it again this often, even when nothing changed.
    pub resync: Option<Millis>,
}

pub type Members = BTreeMap<Arc<Target>, Member>;
