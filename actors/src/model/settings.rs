//! How a listener behaves.

use std::fmt::{self, Display};
use std::net::{AddrParseError, IpAddr, Ipv4Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Attributes;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub source_ranges: SourceRanges,
    pub scheduler: Option<Scheduler>,
    /// Only for a Service that is rewritten in place.
    pub pinned_target: Option<PinnedTarget>,
    /// The settings that Berth only passes on, as drivers get them.
    pub other: Attributes,
}

/// The listener settings that a pool sets for all its ports. Some balancers can have them only so.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EveryPort {
    pub source_ranges: SourceRanges,
    /// Whether a client stays with one backend.
    pub is_sticky: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Scheduler {
    Wrr,
    LeastConn,
    IpHash,
}

/// What a port's `targetPort` stays at, whatever its Service says later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PinnedTarget {
    Number(u16),
    /// The public number that the port was granted.
    Granted,
}

/// The client networks that may connect. With none, everyone may.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceRanges(pub Vec<IpNet>);

impl Settings {
    /// The name by which drivers get the source ranges, and report that they cannot enforce them.
    pub const SOURCE_RANGES: &str = "sourceRanges";
    /// The same for the scheduler.
    pub const SCHEDULER: &str = "scheduler";

    /// The settings as the webhook protocol has them.
    pub fn to_attributes(&self) -> Attributes {
        let mut attributes = self.other.clone();
        if !self.source_ranges.is_empty() {
            attributes.insert(Self::SOURCE_RANGES.into(), self.source_ranges.to_string());
        }
        if let Some(scheduler) = self.scheduler {
            attributes.insert(Self::SCHEDULER.into(), scheduler.to_string());
        }
        attributes
    }

    /// Reads what [`Self::to_attributes`] gives. Ranges that cannot be read admit nobody.
    pub fn from_attributes(mut other: Attributes) -> Self {
        let source_ranges = match other.remove(Self::SOURCE_RANGES) {
            Some(list) => list.parse().unwrap_or_else(|_| SourceRanges::nobody()),
            None => SourceRanges::default(),
        };
        let scheduler = other.get(Self::SCHEDULER).and_then(|name| name.parse().ok());
        if scheduler.is_some() {
            other.remove(Self::SCHEDULER);
        }
        Self { source_ranges, scheduler, pinned_target: None, other }
    }

    pub fn is_sticky(&self) -> bool {
        self.scheduler == Some(Scheduler::IpHash)
    }
}

impl EveryPort {
    pub fn of(settings: &Settings) -> Self {
        Self { source_ranges: settings.source_ranges.clone(), is_sticky: settings.is_sticky() }
    }
}

impl SourceRanges {
    /// A list that no client's address is in.
    pub fn nobody() -> Self {
        Self(vec![IpAddr::from(Ipv4Addr::UNSPECIFIED).into()])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether they keep nobody out. As for Kubernetes, all of IPv4 means everyone.
    pub fn admit_everyone(&self) -> bool {
        let is_all_of_ipv4 = |network: &IpNet| matches!(network, IpNet::V4(_)) && network.prefix_len() == 0;
        self.is_empty() || IpNet::aggregate(&self.0).iter().any(is_all_of_ipv4)
    }

    pub fn to_strings(&self) -> Vec<String> {
        self.0.iter().map(IpNet::to_string).collect()
    }
}

/// CIDRs, with commas between them.
impl Display for SourceRanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_strings().join(","))
    }
}

impl FromStr for SourceRanges {
    type Err = AddrParseError;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let network = |text: &str| text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let ranges = list.split(',').map(str::trim).filter(|range| !range.is_empty());
        ranges.map(network).collect::<Result<_, _>>().map(Self)
    }
}

/// They are stored as text, so that the log's bytes do not depend on how a library lays out a network.
impl Serialize for SourceRanges {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_string())
    }
}

impl<'de> Deserialize<'de> for SourceRanges {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
