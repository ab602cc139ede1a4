//! Durations and times as Kubernetes writes them.

use std::borrow::Cow;

use berth_actors::model::Millis;
use jiff::{SignedDuration, Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Go's form, such as `90s` or `1h30m`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Duration(pub String);

impl Duration {
    pub fn millis(&self) -> Result<Millis, String> {
        let invalid = || format!("{:?} is not a duration such as 30s, 10m or 1h30m", self.0);
        if self.0 == "0" {
            return Ok(0);
        }
        let duration = self.0.parse().ok().or_else(|| as_go_reads(&self.0)).ok_or_else(invalid)?;
        Millis::try_from(duration.as_millis()).ok().filter(|millis| *millis >= 0).ok_or_else(invalid)
    }
}

/// Go also takes `.5m`, `1.5h30m` and `30s1m`, which jiff does not.
fn as_go_reads(text: &str) -> Option<SignedDuration> {
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    let mut sum = None;
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|letter| !is_numeric(letter))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let one: SignedDuration = format!("1{}", unit.replace('μ', "u")).parse().ok()?;
        let part = SignedDuration::try_from_secs_f64(number.parse::<f64>().ok()? * one.as_secs_f64()).ok()?;
        sum = Some(part.checked_add(sum.unwrap_or_default())?);
        rest = after;
    }
    sum
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 32, "pattern": r"^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h))+)$"})
    }
}

pub fn format_time(time: Millis) -> String {
    Timestamp::from_millisecond(time).unwrap_or(Timestamp::MAX).to_string()
}

pub fn parse_time(text: &str) -> Result<Millis, String> {
    text.parse().map(Timestamp::as_millisecond).map_err(|_| format!("{text:?} is not an RFC 3339 time"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_that_go_takes_is_read() {
        let millis = |text: &str| Duration(text.into()).millis().ok();
        for text in ["30s", ".5m", "+30s", "30.s", "0.25m15s", "29000ms1s"] {
            assert_eq!(millis(text), Some(30_000), "{text}");
        }
        for text in ["", "+", "30", ".s", "1.2.3s", "-1s", "30x", "1e999s"] {
            assert_eq!(millis(text), None, "{text}");
        }
    }
}
