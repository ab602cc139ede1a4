//! A listener's attributes and a backend's parameters, as typed values.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use strum::EnumString;

use super::place::{Protocol, field, is_unicast};
use super::tls::Tls;
use crate::hooks::server::{Map, decode_secret};

const DEFAULT_WEIGHT: u32 = 10;
const MAX_SOURCE_RANGES: usize = 1000;
const DAY_SECONDS: u32 = 86_400;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub idle_seconds: u32,
    pub proxy_protocol: bool,
    /// Empty admits everyone.
    pub source_ranges: Vec<SourceRange>,
    pub scheduler: Scheduler,
    pub tls: Option<Tls>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, EnumString)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Scheduler {
    Wrr,
    LeastConn,
    IpHash,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SourceRange {
    pub network: IpAddr,
    pub prefix_length: u8,
}

impl Settings {
    /// The attributes that nginx enforces. It has no active health check and no timed affinity.
    pub fn enforced(protocol: Protocol) -> &'static [&'static str] {
        match protocol {
            Protocol::Tcp => &["idleTimeout", "proxyProtocol", "scheduler", "sourceRanges"],
            Protocol::Udp | Protocol::Http => &["idleTimeout", "scheduler", "sourceRanges"],
            Protocol::Https => &["idleTimeout", "scheduler", "sourceRanges", "tls"],
        }
    }

    /// Checks the known attributes, and keeps those that are enforced for `protocol`.
    pub fn parse(protocol: Protocol, attributes: &Map, certificates: Option<&Path>) -> Result<Self> {
        number(attributes, "sessionTime", 0..=DAY_SECONDS)?;
        if let Some(json) = field(attributes, "healthCheck") {
            check_health_check(json).context("invalid healthCheck")?;
        }
        let default_idle_seconds = match protocol {
            Protocol::Tcp => 3600,
            Protocol::Udp => 30,
            Protocol::Http | Protocol::Https => 60,
        };
        let idle_seconds = number(attributes, "idleTimeout", 1..=DAY_SECONDS)?.unwrap_or(default_idle_seconds);
        let proxy_protocol = field(attributes, "proxyProtocol").unwrap_or("false").parse::<bool>();
        let proxy_protocol = proxy_protocol.ok().context("proxyProtocol must be true or false")?;
        let source_ranges = match field(attributes, "sourceRanges") {
            Some(list) => source_ranges(list)?,
            None => Vec::new(),
        };
        let scheduler = field(attributes, "scheduler").unwrap_or("wrr").parse().ok();
        let scheduler = scheduler.context("scheduler must be wrr, least_conn or ip_hash")?;
        let tls = if protocol == Protocol::Https {
            let json = field(attributes, "tls").context("an HTTPS listener needs tls")?;
            Some(Tls::parse(json, certificates).context("invalid tls")?)
        } else {
            None
        };
        let proxy_protocol = proxy_protocol && protocol == Protocol::Tcp;
        Ok(Self { idle_seconds, proxy_protocol, source_ranges, scheduler, tls })
    }
}

pub fn weight(parameters: &Map) -> Result<u32> {
    Ok(number(parameters, "weight", 0..=100)?.unwrap_or(DEFAULT_WEIGHT))
}

pub fn backend_address(text: &str) -> Result<SocketAddr> {
    let is_usable = |address: &SocketAddr| match address {
        SocketAddr::V6(scoped) if scoped.scope_id() != 0 => false,
        _ => address.port() != 0 && is_unicast(address.ip()),
    };
    text.parse().ok().filter(is_usable).context("backendAddr must be a unicast IP:PORT")
}

fn number(map: &Map, key: &str, range: RangeInclusive<u32>) -> Result<Option<u32>> {
    let Some(text) = field(map, key) else { return Ok(None) };
    match text.parse() {
        Ok(number) if range.contains(&number) => Ok(Some(number)),
        _ => Err(out_of_range(key, &range)),
    }
}

fn out_of_range(name: &str, range: &RangeInclusive<u32>) -> anyhow::Error {
    anyhow!("{name} must be a whole number from {} to {}", range.start(), range.end())
}

fn source_ranges(list: &str) -> Result<Vec<SourceRange>> {
    ensure!(list.split(',').count() <= MAX_SOURCE_RANGES, "sourceRanges holds more than {MAX_SOURCE_RANGES} entries");
    let parse = |(position, text): (usize, &str)| {
        let range = text.trim().parse::<IpNet>().ok();
        let range = range.with_context(|| format!("entry {position} of sourceRanges is no CIDR"))?;
        Ok(SourceRange { network: range.network(), prefix_length: range.prefix_len() })
    };
    (1..).zip(list.split(',')).map(parse).collect()
}

fn check_health_check(json: &str) -> Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct HealthCheck {
        #[serde(rename = "enabled")]
        _enabled: Option<bool>,
        timeout: Option<u32>,
        interval_time: Option<u32>,
        health_num: Option<u32>,
        un_health_num: Option<u32>,
        http_code: Option<u32>,
        http_check_path: Option<String>,
    }

    let check: HealthCheck = decode_secret(json.as_bytes())?;
    for (name, value, range) in [
        ("timeout", check.timeout, 2..=60),
        ("intervalTime", check.interval_time, 2..=300),
        ("healthNum", check.health_num, 2..=10),
        ("unHealthNum", check.un_health_num, 2..=10),
        ("httpCode", check.http_code, 1..=31),
    ] {
        // Go writes an unset number as 0.
        if value.is_some_and(|value| value != 0 && !range.contains(&value)) {
            return Err(out_of_range(name, &range));
        }
    }
    let path = check.http_check_path.unwrap_or_default();
    ensure!(path.chars().count() <= 80, "httpCheckPath is longer than 80 characters");
    Ok(())
}
