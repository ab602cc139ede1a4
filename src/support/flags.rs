//! Parsers for the values of flags.

use std::net::{AddrParseError, SocketAddr};
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

pub fn duration(text: &str) -> Result<Duration, String> {
    parse_duration(text).ok_or_else(|| "give a time such as 30s, 10m, 12h or 400d".into())
}

fn parse_duration(text: &str) -> Option<Duration> {
    if text == "0" {
        return Some(Duration::ZERO);
    }
    let span: Span = text.parse().ok()?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    signed.try_into().ok()
}

pub fn whole_seconds(text: &str) -> Result<Duration, String> {
    match duration(text)?.as_secs() {
        seconds @ 1..=3600 => Ok(Duration::from_secs(seconds)),
        _ => Err("give a time from 1s to 1h".into()),
    }
}

pub fn size(text: &str) -> Result<u64, String> {
    parse_size(text).ok_or_else(|| "give a size such as 500MiB or 2GiB".into())
}

fn parse_size(text: &str) -> Option<u64> {
    let digits = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let factor = match unit.trim().to_ascii_lowercase().trim_end_matches('b') {
        "" => 1,
        "k" => 1_000,
        "m" => 1_000_000,
        "g" => 1_000_000_000,
        "ki" => 1 << 10,
        "mi" => 1 << 20,
        "gi" => 1 << 30,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(factor)
}

/// Also takes an IPv4 address in brackets, so that a manifest can say `[$(POD_IP)]:9400` for either family.
pub fn socket_address(text: &str) -> Result<SocketAddr, AddrParseError> {
    text.parse().or_else(|_| text.replace(['[', ']'], "").parse())
}
