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
    /// The client networks that may connect, as CIDRs. No port opens if the driver cannot enforce them.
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

impl ListenerSettings {
    /// These settings overridden by a claim's, which can only narrow the source ranges.
    pub fn overridden_by(&self, own: &Self) -> Result<Self, Problem> {
        let allowed = self.networks()?;
        let desired = own.networks()?;
        let is_allowed = |network: &&IpNet| allowed.is_empty() || allowed.iter().any(|wide| wide.contains(*network));
        if let Some(wider) = desired.iter().find(|network| !is_allowed(network)) {
            let message = format!("source range {wider} is outside the pool's: {}", self.source_ranges.join(", "));
            return Err(Problem::new("SourceRangeNotAllowed", message));
        }
        Ok(Self {
            health_check: own.health_check.clone().or(self.health_check.clone()),
            scheduler: own.scheduler.or(self.scheduler),
            idle_timeout: own.idle_timeout.clone().or(self.idle_timeout.clone()),
            proxy_protocol: own.proxy_protocol.or(self.proxy_protocol),
            source_ranges: if desired.is_empty() { &self.source_ranges } else { &own.source_ranges }.clone(),
        })
    }

    /// These settings, for only those clients that `ranges` admits too.
    pub(crate) fn restricted_to(self, ranges: &Self) -> Result<Self, Problem> {
        let ours = self.networks()?;
        let theirs = ranges.networks()?;
        if SourceRanges(theirs.clone()).admit_everyone() {
            return Ok(self);
        } else if ours.is_empty() {
            return Ok(Self { source_ranges: ranges.source_ranges.clone(), ..self });
        }
        // Two networks either nest or have nothing in common.
        let inside = |wide: &[IpNet], network: &IpNet| wide.iter().any(|wide| wide.contains(network));
        let mut shared: Vec<_> = ours.iter().filter(|network| inside(&theirs, network)).collect();
        shared.extend(theirs.iter().filter(|network| inside(&ours, network) && !ours.contains(network)));
        if shared.is_empty() {
            let message = "the Service's source ranges and those of the claim or pool have no address in common";
            return Err(Problem::new("SourceRangeNotAllowed", message));
        }
        Ok(Self { source_ranges: shared.into_iter().map(IpNet::to_string).collect(), ..self })
    }

    fn networks(&self) -> Result<Vec<IpNet>, Problem> {
        let parse = |text: &String| {
            parse_network(text).ok_or_else(|| Problem::invalid(format!("source range {text:?} is not a CIDR")))
        };
        self.source_ranges.iter().map(parse).collect()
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
            source_ranges: SourceRanges(self.networks()?),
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
