//! Berth's listener settings, in CLB's words.

use std::ops::RangeInclusive;

use berth_actors::model::{self, Attributes, ListenerKey, Protocol};
use serde_json::{Value, json};

use super::listing::Certificate;
use crate::drivers::cloud_common::Result;
use crate::drivers::cloud_common::parameters::Object;

const IDLE_SECONDS: RangeInclusive<u64> = 10..=1980;

/// It has no `Debug`, since it can hold a private key.
#[derive(Clone, Default, PartialEq)]
pub struct Settings {
    /// A listener's or a rule's fields, defaults included, so that an update also undoes.
    pub(super) fields: Object,
    pub(super) certificate: Option<Value>,
    pub unenforced: Vec<String>,
}

impl Settings {
    /// The settings that CLB has for a protocol.
    pub fn enforced(protocol: Protocol) -> &'static [&'static str] {
        match protocol {
            Protocol::Tcp | Protocol::Udp => &["healthCheck", "idleTimeout", "scheduler", "sessionTime"],
            Protocol::Http => &["healthCheck", "scheduler", "sessionTime"],
            Protocol::Https => &["healthCheck", "scheduler", "sessionTime", "tls"],
        }
    }

    pub fn parse(key: &ListenerKey, attributes: &Attributes) -> Result<Self> {
        let get = |name: &str| attributes.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
        if !model::Settings::from_attributes(attributes.clone()).source_ranges.admit_everyone() {
            return Err("CLB cannot enforce sourceRanges on a listener: use a security group instead".into());
        }
        let is_rule = key.route.is_some();
        let is_http = matches!(key.protocol, Protocol::Http | Protocol::Https);
        if is_rule && !is_http {
            return Err("only HTTP and HTTPS listeners have a host and path".into());
        }
        // All that an HTTP port can do is set on its rules.
        let mut enforced = if is_http && !is_rule { Vec::new() } else { Self::enforced(key.protocol).to_vec() };
        let mut settings = Self::default();
        if !enforced.is_empty() {
            let scheduler = match get("scheduler").unwrap_or("wrr").to_uppercase().as_str() {
                "IP_HASH" if !is_rule => {
                    enforced.retain(|name| *name != "scheduler");
                    "WRR".to_owned()
                }
                known @ ("WRR" | "LEAST_CONN" | "IP_HASH") => known.to_owned(),
                _ => return Err("scheduler must be wrr, least_conn or ip_hash".into()),
            };
            let session = get("sessionTime").map_or(Some(0), |text| text.parse().ok());
            let session = bounded("sessionTime", session, 30..=if is_rule { 86_400 } else { 3600 }, 0)?;
            settings.fields.extend([
                ("Scheduler".into(), scheduler.into()),
                ("SessionExpireTime".into(), session.into()),
                ("HealthCheck".into(), health_check(get("healthCheck"), key)?),
            ]);
        }
        let idle = get("idleTimeout").and_then(|text| text.parse().ok()).filter(|idle| IDLE_SECONDS.contains(idle));
        if !is_http && let Some(idle) = idle {
            settings.fields.insert("IdleConnectTimeout".into(), idle.into());
        } else {
            enforced.retain(|name| *name != "idleTimeout");
        }
        if enforced.contains(&"tls") {
            settings.certificate = Some(certificate(get("tls").ok_or("an HTTPS listener needs tls")?)?);
        }
        let is_unenforced = |name: &&String| match (name.as_str(), get(name)) {
            (_, None) | (model::Settings::SOURCE_RANGES, _) | ("proxyProtocol", Some("false")) => false,
            (name, _) => !enforced.contains(&name),
        };
        settings.unenforced = attributes.keys().filter(is_unenforced).cloned().collect();
        Ok(settings)
    }

    /// Whether a certificate that is already there is the one asked for, as far as ids can tell.
    /// It fails if clients would go unchecked, or be checked against another CA.
    pub(super) fn is_served_by(&self, present: &Certificate) -> Result<bool> {
        let Some(desired) = &self.certificate else { return Ok(true) };
        let agrees = |field: &str, present: &str| desired[field].is_null() || desired[field] == present;
        let checks_alike = agrees("SSLMode", &present.mode) && agrees("CertCaId", &present.cert_ca_id);
        if desired["SSLMode"] == "MUTUAL" && !checks_alike {
            return Err("this host already has a certificate on the port, without the same mutual TLS".into());
        }
        Ok(checks_alike && agrees("CertId", &present.cert_id))
    }
}

pub fn weight(parameters: &Attributes) -> Result<u8> {
    let weight = parameters.get("weight").map_or(Some(10), |text| text.trim().parse().ok());
    weight.filter(|weight| *weight <= 100).ok_or_else(|| "weight must be a whole number from 0 to 100".into())
}

/// Go writes an unset number as 0.
fn bounded(name: &str, value: Option<u64>, range: RangeInclusive<u64>, default: u64) -> Result<u64> {
    match value {
        Some(0) => Ok(default),
        Some(value) if range.contains(&value) => Ok(value),
        _ => Err(format!("{name} must be a whole number from {} to {}", range.start(), range.end()).into()),
    }
}

/// The error does not quote the text, which can hold a key.
fn object(name: &str, json: &str) -> Result<Value> {
    serde_json::from_str(json)
        .ok()
        .filter(Value::is_object)
        .ok_or_else(|| format!("{name} must be a JSON object").into())
}

fn health_check(json: Option<&str>, key: &ListenerKey) -> Result<Value> {
    let given = object("healthCheck", json.unwrap_or("{}"))?;
    if given["enabled"] == false {
        return Ok(json!({"HealthSwitch": 0}));
    }
    let number = |name: &str, range, default| {
        bounded(
            &format!("healthCheck.{name}"),
            if given[name].is_null() { Some(0) } else { given[name].as_u64() },
            range,
            default,
        )
    };
    let timeout = number("timeout", 2..=60, 2)?;
    let interval = number("intervalTime", 2..=300, 5)?;
    if timeout >= interval {
        return Err("healthCheck.timeout must be less than intervalTime".into());
    }
    let mut check = json!({"HealthSwitch": 1, "TimeOut": timeout, "IntervalTime": interval});
    check["HealthNum"] = number("healthNum", 2..=10, 3)?.into();
    check["UnHealthNum"] = number("unHealthNum", 2..=10, 3)?.into();
    if let Some(route) = &key.route {
        check["HttpCode"] = number("httpCode", 1..=31, 31)?.into();
        check["HttpCheckPath"] =
            given["httpCheckPath"].as_str().filter(|path| path.starts_with('/')).unwrap_or("/").into();
        // A pattern cannot be sent as a Host header.
        if route.host.contains('*') {
            check["HttpCheckDomain"] = route.host.replace('*', "www").into();
        }
    }
    Ok(check)
}

fn certificate(json: &str) -> Result<Value> {
    let given = object("tls", json)?;
    let get = |name: &str| given[name].as_str().filter(|value| !value.is_empty());
    let mode = get("mode").unwrap_or("unidirectional").to_uppercase();
    let mut certificate = match (get("certId"), get("certServerKey"), get("certServerContent")) {
        (Some(id), ..) => json!({"CertId": id}),
        (None, Some(key), Some(content)) => {
            json!({"CertName": get("certServerName").unwrap_or("berth"), "CertKey": key, "CertContent": content})
        }
        _ => return Err("tls needs certId, or certServerKey and certServerContent".into()),
    };
    // The second spelling is clb-controller's.
    match (mode.as_str(), get("certCaId"), get("certClientCaContent").or(get("certCilentCaContent"))) {
        ("UNIDIRECTIONAL", ..) => {}
        ("MUTUAL", Some(id), _) => certificate["CertCaId"] = id.into(),
        ("MUTUAL", None, Some(content)) => {
            certificate["CertCaName"] = get("certClientCaName").unwrap_or("berth").into();
            certificate["CertCaContent"] = content.into();
        }
        ("MUTUAL", ..) => return Err("mutual tls needs certCaId or certClientCaContent".into()),
        _ => return Err("tls.mode must be unidirectional or mutual".into()),
    }
    certificate["SSLMode"] = mode.into();
    Ok(certificate)
}
