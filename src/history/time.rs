//! Moments as people type them, and times as they are shown.

use std::fmt::{self, Display};

use anyhow::{Context, Result, bail};
use berth_actors::model::{Millis, Seq};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp, Zoned};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// In JSON it is RFC 3339 in UTC, with three decimals so that it sorts as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub Millis);

impl Time {
    fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or_default()
    }

    /// In the user's zone, and in a form that [`Moment::parse`] takes back.
    pub fn local(self) -> String {
        let zoned = self.timestamp().to_zoned(TimeZone::system());
        let format = if zoned.offset().is_zero() { "%F %T%.3f UTC" } else { "%F %T%.3f %:z" };
        zoned.strftime(format).to_string()
    }
}

impl Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.timestamp())
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Timestamp::deserialize(deserializer).map(|time| Self(time.as_millisecond()))
    }
}

/// Such as `1h 30m`.
pub fn duration(millis: Millis) -> String {
    format!("{:#}", SignedDuration::from_millis(millis))
}

/// A point in the log that someone asks about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Moment {
    #[default]
    Now,
    /// Just after this record.
    Record(Seq),
    At(Time),
}

impl Moment {
    /// A time without a zone is in the zone of `now`.
    pub fn parse(text: &str, now: &Zoned) -> Result<Self> {
        let text = text.trim();
        if text == "now" {
            return Ok(Self::Now);
        } else if let Ok(seq) = text.parse() {
            return Ok(Self::Record(seq));
        }
        let time = if let Ok(time) = text.replace(" UTC", "Z").replace(" +", "+").replace(" -", "-").parse() {
            time
        } else if let Ok(local) = text.parse::<DateTime>() {
            let time = now.time_zone().to_ambiguous_timestamp(local).unambiguous().ok();
            time.with_context(|| format!("{text:?} is skipped or repeated by a clock change; add its offset"))?
        } else if let Some(time) = text.parse().ok().and_then(|span: Span| now.checked_sub(span.abs()).ok()) {
            time.timestamp()
        } else {
            bail!(
                "{text:?} is not a time; give 2026-12-01T14:05:00Z, \"2026-12-01 14:05\", 2026-12-01, \
                 an age such as 2h, or a record number"
            );
        };
        Ok(Self::At(Time(Timestamp::as_millisecond(time))))
    }

    /// Also takes what a URL makes of a pasted time: a shell's quotes stay, and `+` becomes a space.
    pub fn parse_from_url(text: &str, now: &Zoned) -> Result<Self> {
        let text = unquoted(text);
        Self::parse(text, now).or_else(|error| {
            let with_plus = text.rsplit_once(' ').map(|(time, offset)| format!("{time}+{offset}"));
            with_plus.and_then(|text| Self::parse(&text, now).ok()).ok_or(error)
        })
    }

    pub fn lacks_zone(text: &str) -> bool {
        unquoted(text).parse::<DateTime>().is_ok() && unquoted(text).parse::<Timestamp>().is_err()
    }
}

fn unquoted(text: &str) -> &str {
    text.trim_matches([' ', '"', '\''])
}

impl Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Now => f.write_str("now"),
            Self::Record(seq) => write!(f, "record {seq}"),
            Self::At(time) => time.fmt(f),
        }
    }
}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Record(seq) => serializer.collect_str(seq),
            _ => serializer.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let now = crate::support::date().to_zoned(TimeZone::UTC);
        Self::parse_from_url(&String::deserialize(deserializer)?, &now).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<String> {
        let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3")?;
        let now = "2026-12-02T12:00:00Z".parse::<Timestamp>()?.to_zoned(berlin);
        Ok(Moment::parse(text, &now)?.to_string())
    }

    #[test]
    fn takes_times_as_people_type_them() {
        for (text, meant) in [
            ("2026-12-01T14:05:00Z", "2026-12-01T14:05:00.000Z"),
            ("2026-12-01T14:05:00-05:00", "2026-12-01T19:05:00.000Z"),
            ("2026-12-01 14:05:00.120 +02:00", "2026-12-01T12:05:00.120Z"),
            ("2026-12-01 14:05 UTC", "2026-12-01T14:05:00.000Z"),
            ("2026-12-01 14:05", "2026-12-01T13:05:00.000Z"),
            ("2026-12-01", "2026-11-30T23:00:00.000Z"),
            ("2h", "2026-12-02T10:00:00.000Z"),
            ("1d 30m ago", "2026-12-01T11:30:00.000Z"),
            ("4711", "record 4711"),
            ("now", "now"),
        ] {
            assert_eq!(parse(text).unwrap(), meant, "{text}");
        }
    }

    #[test]
    fn refuses_what_is_no_single_time() {
        for text in ["", "tuesday", "2026-13-01", "99999999999999999999", "19998y", "2026-10-25 02:30"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
