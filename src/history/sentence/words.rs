//! Phrases that several sentences use.

use berth_actors::model::{DesiredPort, Seen, SourceRanges};

use crate::history::text::{few, join};

pub fn clause(text: Option<String>) -> String {
    text.unwrap_or_default()
}

pub fn when(condition: bool, text: String) -> String {
    clause(condition.then_some(text))
}

/// The phrases whose condition holds, or `otherwise`.
pub fn those<const N: usize>(phrases: [(bool, String); N], otherwise: &str) -> String {
    let text = join(phrases.into_iter().filter_map(|(holds, phrase)| holds.then_some(phrase)), ", ");
    if text.is_empty() { otherwise.to_owned() } else { text }
}

pub fn port_list(ports: &[DesiredPort]) -> String {
    let describe = |port: &DesiredPort| match port.exact {
        Some(number) => format!("exactly {}", port.at(number)),
        None => port.wanted.to_string(),
    };
    if ports.is_empty() { "no ports".into() } else { few(ports.iter().map(describe)) }
}

/// The change in the cluster that led to a record, in brackets.
pub fn cause(seen: &Seen) -> String {
    when(!seen.is_empty(), format!(" ({seen})"))
}

/// Every range, since one that was left out could be the one that matters.
pub fn clients(ranges: &SourceRanges) -> String {
    match ranges {
        _ if ranges.is_empty() => "everyone".into(),
        _ if *ranges == SourceRanges::nobody() => "nobody".into(),
        _ => join(&ranges.0, ", "),
    }
}
