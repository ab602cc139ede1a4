use std::net::IpAddr;

use berth_actors::model::{self, Settings, SourceRanges};
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Duration, Problem};

/// How a listener behaves. A setting that the driver cannot enforce is reported on the claim.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListenerSettings {
    /// How the balancer probes backends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_check: Option<HealthCheck>,
    /// How connections are shared among backends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduler: Option<Scheduler>,
    /// How long a silent connection stays open, such as 5m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_timeout: Option<Duration>,
    /// Whether backends get the client's address in a PROXY protocol header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_protocol: Option<bool>,
    /// The client networks that may connect, as CIDRs. A port has no backends unless the driver enforces them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(max = 43)))]
    pub source_ranges: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scheduler {
    Wrr,
    LeastConn,
    IpHash,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    /// Whether backends are probed.
    #[serde(default = "enabled")]
    pub enabled: bool,
    /// Seconds to wait for an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2, max = 60))]
    pub timeout: Option<u16>,
    /// Seconds between probes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2, max = 300))]
    pub interval_time: Option<u16>,
    /// Successes in a row that make a backend healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2, max = 10))]
    pub health_num: Option<u8>,
    /// Failures in a row that make a backend unhealthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 2, max = 10))]
    pub un_health_num: Option<u8>,
}

fn enabled() -> bool {
    true
}

/// Reads a CIDR, or a single IP address.
pub(super) fn parse_network(text: &str) -> Option<IpNet> {
    let network = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
    network.ok().map(|network| network.trunc())
}

pub(crate) const RANGES_NOT_ALLOWED: &str = "SourceRangeNotAllowed";

/// A list of source ranges, as far as it can be read.
#[derive(Clone, Debug, Default)]
pub(crate) struct RangeList {
    /// They admit nobody whom the list was meant to keep out.
    pub readable: SourceRanges,
    pub mistake: Option<Problem>,
}

impl RangeList {
    pub fn read<'a>(entries: impl Iterator<Item = &'a str>) -> Self {
        let mut list = Self::default();
        for entry in entries {
            match parse_network(entry) {
                Some(network) => list.readable.0.push(network),
                None if list.mistake.is_none() => {
                    list.mistake = Some(Problem::invalid(format!("source range {entry:?} is not a CIDR")));
                }
                None => {}
            }
        }
        if list.mistake.is_some() && list.readable.is_empty() {
            list.readable = SourceRanges::nobody();
        }
        list
    }

    pub fn checked(self) -> Result<SourceRanges, Problem> {
        self.mistake.map_or(Ok(self.readable), Err)
    }
}

impl ListenerSettings {
    /// These settings overridden by a claim's, for the clients that both these and its `ranges` admit.
    pub fn overridden_by(&self, own: &Self, ranges: &SourceRanges) -> Result<Settings, Problem> {
        let mut settings = Self {
            health_check: own.health_check.clone().or(self.health_check.clone()),
            scheduler: own.scheduler.or(self.scheduler),
            idle_timeout: own.idle_timeout.clone().or(self.idle_timeout.clone()),
            proxy_protocol: own.proxy_protocol.or(self.proxy_protocol),
            source_ranges: self.source_ranges.clone(),
        }
        .checked()?;
        let shared = ranges.within(&settings.source_ranges);
        if shared == SourceRanges::nobody() && ![ranges, &settings.source_ranges].contains(&&shared) {
            let message = format!(
                "the source ranges {ranges} have no address in common with the pool's: {}",
                settings.source_ranges
            );
            return Err(Problem::new(RANGES_NOT_ALLOWED, message));
        }
        settings.source_ranges = shared;
        Ok(settings)
    }

    pub(crate) fn ranges(&self) -> RangeList {
        RangeList::read(self.source_ranges.iter().map(String::as_str))
    }

    /// The settings as the log records them.
    pub fn checked(&self) -> Result<Settings, Problem> {
        let idle = self.idle_timeout.as_ref().map(Duration::millis).transpose().map_err(Problem::invalid)?;
        if idle.is_some_and(|idle| idle < 1000) {
            return Err(Problem::invalid("idleTimeout must be at least 1s"));
        }
        let other = [
            ("healthCheck", self.health_check.as_ref().and_then(|check| serde_json::to_string(check).ok())),
            ("idleTimeout", idle.map(|idle| (idle / 1000).to_string())),
            ("proxyProtocol", self.proxy_protocol.filter(|on| *on).map(|on| on.to_string())),
        ];
        Ok(Settings {
            source_ranges: self.ranges().checked()?,
            scheduler: self.scheduler.map(|scheduler| match scheduler {
                Scheduler::Wrr => model::Scheduler::Wrr,
                Scheduler::LeastConn => model::Scheduler::LeastConn,
                Scheduler::IpHash => model::Scheduler::IpHash,
            }),
            pinned_target: None,
            other: other.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect(),
        })
    }
}
