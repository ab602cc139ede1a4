//! A pool's `dns`.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::Duration;
use crate::support::as_meant;

/// A name has at most 253 bytes, and a claim and its namespace may take 64 each.
const MAX_DOMAIN_BYTES: usize = 125;
const MAX_TTL_SECONDS: u32 = 86_400;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dns {
    /// Each claim gets the name CLAIM.NAMESPACE.DOMAIN.
    #[schemars(length(min = 1, max = 253))]
    pub domain: String,
    /// How long a resolver may keep an answer, in seconds or as a duration such as 5m; 60 unless given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "seconds_or_duration")]
    pub ttl: Option<Ttl>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a ttl must be a number of seconds, or a duration such as 5m")]
pub enum Ttl {
    Seconds(i64),
    Text(String),
}

fn seconds_or_duration(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "maxLength": 32})
}

impl Dns {
    pub(crate) const DEFAULT_TTL_SECONDS: u32 = 60;

    /// In lower case, and with no dot at either end.
    pub(crate) fn checked_domain(&self) -> Result<String, String> {
        let typed = as_meant(&self.domain).to_ascii_lowercase();
        let domain = typed.trim_matches('.');
        let is_label = |label: &str| {
            let has_only_letters = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
            has_only_letters && (1..=63).contains(&label.len()) && !label.starts_with('-') && !label.ends_with('-')
        };
        if !domain.split('.').all(is_label) {
            return Err(format!("dns.domain {:?} is not a domain in ASCII, such as ports.example.com", self.domain));
        } else if domain.len() > MAX_DOMAIN_BYTES {
            return Err(format!("dns.domain has at most {MAX_DOMAIN_BYTES} characters"));
        }
        Ok(domain.to_owned())
    }

    pub(crate) fn ttl_seconds(&self) -> Result<u32, String> {
        let seconds = match &self.ttl {
            None => return Ok(Self::DEFAULT_TTL_SECONDS),
            Some(Ttl::Seconds(seconds)) => *seconds,
            Some(Ttl::Text(typed)) => match as_meant(typed).parse() {
                Ok(seconds) => seconds,
                Err(_) => Duration(as_meant(typed)).millis().map_err(|why| format!("dns.ttl: {why}"))? / 1000,
            },
        };
        let seconds = u32::try_from(seconds).ok().filter(|seconds| (1..=MAX_TTL_SECONDS).contains(seconds));
        seconds.ok_or_else(|| "dns.ttl must be from 1s to 24h".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(domain: &str, ttl: Value) -> Result<(String, u32), String> {
        let dns: Dns = serde_json::from_value(json!({"domain": domain, "ttl": ttl})).unwrap();
        Ok((dns.checked_domain()?, dns.ttl_seconds()?))
    }

    #[test]
    fn it_is_read_as_people_type_it() {
        for (domain, ttl) in
            [("ports.example", json!(300)), (" .Ports。example.", json!("300")), ("ports.example", json!("5m"))]
        {
            assert_eq!(read(domain, ttl), Ok(("ports.example".to_owned(), 300)));
        }
        for domain in ["https://ports.example", "*.ports.example", "a..b", "-a.b", ".", "häfen.example"] {
            assert!(read(domain, Value::Null).unwrap_err().contains("is not a domain"), "{domain}");
        }
        for ttl in [json!(0), json!(-1), json!("500ms"), json!("soon")] {
            assert!(read("example", ttl).unwrap_err().starts_with("dns.ttl"));
        }
    }
}
