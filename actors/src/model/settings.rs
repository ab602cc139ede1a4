//! How a listener behaves.

use serde::{Deserialize, Serialize};

use super::{Attributes, SourceRanges};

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
    /// Whether a balancer has one list of source ranges for all its ports, and enforces it.
    pub has_one_list: bool,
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
        Self { source_ranges: settings.source_ranges.clone(), is_sticky: settings.is_sticky(), has_one_list: false }
    }
}
