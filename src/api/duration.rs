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
        let duration: SignedDuration = self.0.parse().map_err(|_| invalid())?;
        Millis::try_from(duration.as_millis()).ok().filter(|millis| *millis >= 0).ok_or_else(invalid)
    }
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
