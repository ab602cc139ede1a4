//! Checks an object's rules, and turns each into exact ports.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use berth_actors::model::{
    DesiredPort, Destination, DestinationPart as Part, ListenerKey, Protocol, Route, Settings, Socket,
};
use serde_json::json;

use super::api::{HealthCheck, IngressSpec, Placed, Rule};
use super::tls;
use crate::api::Problem;

pub const PORT: RangeInclusive<i64> = 1..=65535;
pub const SESSION_TIME: RangeInclusive<i64> = 30..=3600;
pub const WEIGHT: RangeInclusive<i64> = 0..=100;
pub const TIMEOUT: RangeInclusive<i64> = 2..=60;
pub const INTERVAL: RangeInclusive<i64> = 5..=300;
pub const THRESHOLD: RangeInclusive<i64> = 2..=10;
pub const HTTP_CODE: RangeInclusive<i64> = 1..=31;
pub const STRATEGIES: [&str; 3] = ["wrr", "least_conn", "ip_hash"];
/// Of a host, a path or a health check's path.
pub const MAX_TEXT: usize = 80;
const MAX_NAME: usize = 253;
/// Several times what any balancer holds. A longer list is refused before it is built.
const MAX_PORTS: usize = 5000;

/// Each listener of the spec, with its rule.
pub fn ports(spec: &IngressSpec) -> Result<Vec<(DesiredPort, Placed<'_>)>, Problem> {
    let mut ports = Vec::new();
    for placed in spec.rules() {
        let new = ports_of_rule(placed).map_err(|cause| Problem::invalid(format!("{placed}: {cause}")))?;
        ports.extend(new.take(MAX_PORTS + 1).map(|port| (port, placed)));
        if ports.len() > MAX_PORTS {
            return Err(Problem::new("TooManyPorts", format!("{placed}: an object has at most {MAX_PORTS} listeners")));
        }
    }
    check_overlaps(&ports)?;
    Ok(ports)
}

fn check_overlaps(ports: &[(DesiredPort, Placed)]) -> Result<(), Problem> {
    let mut sockets = BTreeMap::<Socket, &Placed>::new();
    let mut keys = BTreeMap::new();
    for (DesiredPort { wanted: key, .. }, placed) in ports {
        let first = *sockets.entry(key.socket()).or_insert(placed);
        let rival = keys.insert(key, placed).or(Some(first).filter(|first| first.protocol != key.protocol));
        if let Some(rival) = rival {
            return Err(Problem::new("PortConflict", format!("{placed}: {key} conflicts with {rival}")));
        }
    }
    Ok(())
}

fn ports_of_rule(placed: Placed) -> Result<impl Iterator<Item = DesiredPort>, String> {
    let Placed { rule, protocol, is_range, .. } = placed;
    let namespace = name("namespace", &rule.namespace)?;
    let service = name("serviceName", &rule.service_name)?;
    let route = matches!(protocol, Protocol::Http | Protocol::Https).then(|| route(rule)).transpose()?;
    let ports = if is_range { range(rule)? } else { single(rule)? };
    let settings = settings(rule, protocol)?;
    Ok(ports.into_iter().map(move |(port, part)| {
        let destination = Destination { namespace: namespace.to_owned(), service: service.to_owned(), part };
        DesiredPort {
            name: destination.to_string(),
            wanted: ListenerKey { port, protocol, route: route.clone() },
            exact: Some(port),
            run: None,
            settings: settings.clone(),
            destination: Some(Arc::new(destination)),
        }
    }))
}

fn within(field: &str, value: i64, range: RangeInclusive<i64>) -> Result<u16, String> {
    match u16::try_from(value) {
        Ok(number) if range.contains(&value) => Ok(number),
        _ => Err(format!("{field} must be from {} to {}", range.start(), range.end())),
    }
}

fn name<'a>(field: &str, text: &'a str) -> Result<&'a str, String> {
    let is_name =
        text.len() <= MAX_NAME && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    match text {
        "" => Err(format!("{field} is required")),
        _ if !is_name => Err(format!("{field} is not an object's name")),
        _ => Ok(text),
    }
}

fn check_text(field: &str, text: &str) -> Result<(), String> {
    let is_valid = (1..=MAX_TEXT).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_valid.then_some(()).ok_or_else(|| format!("{field} must be 1 to {MAX_TEXT} ASCII characters, without spaces"))
}

/// CLB also takes patterns, which start with `~`, `=` or `^`. A driver that has none refuses them.
fn route(rule: &Rule) -> Result<Arc<Route>, String> {
    check_text("host", &rule.host).and(check_text("path", &rule.path))?;
    let is_pattern = rule.host.starts_with('~');
    if !is_pattern && !rule.host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._*".contains(&byte)) {
        return Err("host must be a domain name, without a scheme or a port".into());
    } else if !rule.path.starts_with(['/', '~', '=', '^']) {
        return Err("path must start with /".into());
    }
    // A host belongs to one namespace, however it is spelt.
    let host = if is_pattern { rule.host.clone() } else { rule.host.to_ascii_lowercase() };
    Ok(Arc::new(Route { host, path: rule.path.clone() }))
}

fn single(rule: &Rule) -> Result<Vec<(u16, Part)>, String> {
    Ok(vec![(within("clbPort", rule.clb_port, PORT)?, Part::Port(within("servicePort", rule.service_port, PORT)?))])
}

/// Ordinal `n` owns `segmentLength` ports from `startPort + n × segmentLength`, whatever `startIndex` is.
fn range(rule: &Rule) -> Result<Vec<(u16, Part)>, String> {
    let start = within("startPort", rule.start_port, PORT)?;
    let first = within("startIndex", rule.start_index, 0..=*PORT.end())?;
    let last = within("endIndex", rule.end_index, first.into()..=*PORT.end())?;
    let length = within("segmentLength", rule.segment_length, 0..=*PORT.end())?.max(1);
    let end = u64::from(start) + (u64::from(last) + 1) * u64::from(length) - 1;
    let end = u16::try_from(end).map_err(|_| format!("the range ends at port {end}, above 65535"))?;
    Ok((start + first * length..=end).map(|port| (port, Part::Ordinal((port - start) / length))).collect())
}

/// Only what the rule says, so that the rest is the pool's or the driver's default.
fn settings(rule: &Rule, protocol: Protocol) -> Result<Settings, String> {
    let mut settings = Settings::default();
    if rule.session_time != 0 {
        settings
            .other
            .insert("sessionTime".into(), within("sessionTime", rule.session_time, SESSION_TIME)?.to_string());
    }
    if let Some(policy) = &rule.lb_policy {
        let scheduler = policy.strategy.parse().map_err(|_| "lbPolicy.strategy must be wrr, least_conn or ip_hash")?;
        for weight in &policy.backend_weights {
            within("lbPolicy.backendWeights.weight", weight.weight, WEIGHT)?;
        }
        settings.scheduler = Some(scheduler);
    }
    if let Some(check) = &rule.health_check {
        settings.other.insert("healthCheck".into(), health_check(check, protocol)?);
    }
    if protocol == Protocol::Https {
        let tls = rule.tls.as_ref().ok_or("an https rule needs tls")?;
        tls.check()?;
        settings.other.insert(tls::SETTING.into(), tls.setting());
    }
    Ok(settings)
}

fn health_check(check: &HealthCheck, protocol: Protocol) -> Result<String, String> {
    let number = |field: &str, value, range, default| match value {
        0 => Ok(default),
        _ => within(&format!("healthCheck.{field}"), value, range),
    };
    let mut json = json!({
        "enabled": true,
        "timeout": number("timeout", check.timeout, TIMEOUT, 2)?,
        "intervalTime": number("intervalTime", check.interval_time, INTERVAL, 5)?,
        "healthNum": number("healthNum", check.health_num, THRESHOLD, 3)?,
        "unHealthNum": number("unHealthNum", check.un_health_num, THRESHOLD, 3)?,
    });
    if matches!(protocol, Protocol::Http | Protocol::Https) {
        let path = Some(&*check.http_check_path).filter(|path| path.starts_with('/')).unwrap_or("/");
        check_text("healthCheck.httpCheckPath", path)?;
        json["httpCode"] = number("httpCode", check.http_code, HTTP_CODE, 31)?.into();
        json["httpCheckPath"] = path.into();
    }
    Ok(if check.enabled { json } else { json!({"enabled": false}) }.to_string())
}

#[cfg(test)]
mod tests;
