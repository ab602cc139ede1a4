//! The small values that name things and moments.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

pub use berth_store::Seq;
use serde::{Deserialize, Serialize};

/// A pool's or a balancer's name.
pub type Name = Arc<str>;
/// A duration, or a moment counted from 1970.
pub type Millis = i64;
/// A map that only drivers interpret.
pub type Attributes = BTreeMap<String, String>;

/// `kind/namespace/name`, with the kind in lower case. A claim is known by the object that asks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectRef(Arc<str>);

impl ObjectRef {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self(format!("{kind}/{namespace}/{name}").into())
    }

    pub fn parse(text: &str) -> Option<Self> {
        let parts: Vec<_> = text.splitn(3, '/').collect();
        matches!(parts[..], [kind, _, name] if !kind.is_empty() && !name.is_empty()).then(|| Self(text.into()))
    }

    fn part(&self, index: usize) -> &str {
        self.0.splitn(3, '/').nth(index).unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.part(0)
    }

    pub fn namespace(&self) -> &str {
        self.part(1)
    }

    pub fn name(&self) -> &str {
        self.part(2)
    }

    /// The claim on `pool` of an object that has a separate claim on each of several pools.
    pub fn on_pool(&self, pool: &str) -> Self {
        Self(format!("{self}/{pool}").into())
    }

    /// The object in the cluster that this is, or is a part of.
    pub fn object(&self) -> Self {
        match self.name().split_once('/') {
            Some((name, _)) => Self::new(self.kind(), self.namespace(), name),
            None => self.clone(),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `text`, with the words "an object of another namespace" for each stranger that it names.
    pub fn hide_in(text: &str, is_stranger: impl Fn(&Self) -> bool) -> String {
        let ends_a_name = |c: char| !c.is_ascii_alphanumeric() && !"./-".contains(c);
        let mut told = String::new();
        for piece in text.split_inclusive(ends_a_name) {
            let word = piece.trim_end_matches(ends_a_name);
            let is_hidden = Self::parse(word).is_some_and(|object| is_stranger(&object));
            told.push_str(if is_hidden { "an object of another namespace" } else { word });
            told.push_str(&piece[word.len()..]);
        }
        told
    }
}

impl Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "UPPERCASE", ascii_case_insensitive)]
pub enum Protocol {
    Tcp,
    Udp,
    Http,
    Https,
}

impl Protocol {
    /// TCP, HTTP and HTTPS share one port space; UDP has its own.
    pub fn transport(self) -> Self {
        if self == Self::Udp { Self::Udp } else { Self::Tcp }
    }

    pub fn socket(self, port: u16) -> Socket {
        Socket { port, transport: self.transport() }
    }
}

/// A number in one port space. It takes one listener slot, however many routes share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Socket {
    pub port: u16,
    pub transport: Protocol,
}

impl Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.port, self.transport)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Route {
    pub host: String,
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ListenerKey {
    pub port: u16,
    pub protocol: Protocol,
    pub route: Option<Arc<Route>>,
}

impl ListenerKey {
    pub const fn new(port: u16, protocol: Protocol) -> Self {
        Self { port, protocol, route: None }
    }

    pub fn socket(&self) -> Socket {
        self.protocol.socket(self.port)
    }
}

impl Display for ListenerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.route {
            Some(route) => write!(f, "{}/{} {}{}", self.port, self.protocol, route.host, route.path),
            None => write!(f, "{}/{}", self.port, self.protocol),
        }
    }
}

/// Orders changes across restarts and failovers: a later epoch is newer whatever its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub epoch: u64,
    pub seq: Seq,
}

/// All that the model knows of the outside when it applies an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    pub epoch: u64,
    pub seq: Seq,
    pub time: Millis,
    /// Random and logged: the source of fresh ids.
    pub nonce: u64,
}

impl Meta {
    pub fn stamp(&self) -> Stamp {
        Stamp { epoch: self.epoch, seq: self.seq }
    }

    /// The `index`th fresh id of this record, shaped like a UUID.
    pub fn id(&self, index: usize) -> String {
        let high = self.nonce;
        let low = (self.seq << 24) ^ index as u64;
        let groups = (high >> 32, (high >> 16) & 0xffff, high & 0xffff, low >> 48, low & 0xffff_ffff_ffff);
        format!("{:08x}-{:04x}-{:04x}-{:04x}-{:012x}", groups.0, groups.1, groups.2, groups.3, groups.4)
    }
}
