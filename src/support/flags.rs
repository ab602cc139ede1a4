//! Parsers for the values of flags.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

pub fn duration(text: &str) -> Result<Duration, String> {
    let span = if text == "0" { Some(Span::new()) } else { text.parse::<Span>().ok() };
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    duration
        .and_then(|duration| duration.try_into().ok())
        .ok_or_else(|| "give a time such as 30s, 10m, 12h or 400d".into())
}

pub fn whole_seconds(text: &str) -> Result<Duration, String> {
    let seconds = duration(text)?.as_secs();
    (1..=3600)
        .contains(&seconds)
        .then(|| Duration::from_secs(seconds))
        .ok_or_else(|| "give a time from 1s to 1h".into())
}

pub fn size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let factor = match unit.trim().to_ascii_lowercase().trim_end_matches('b') {
        "" => Some(1),
        "k" => Some(1_000),
        "m" => Some(1_000_000),
        "g" => Some(1_000_000_000),
        "ki" => Some(1 << 10),
        "mi" => Some(1 << 20),
        "gi" => Some(1 << 30),
        _ => None,
    };
    let bytes = number.parse::<u64>().ok().zip(factor).and_then(|(number, factor)| number.checked_mul(factor));
    bytes.ok_or_else(|| "give a size such as 500MiB or 2GiB".into())
}
