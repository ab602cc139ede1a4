//! The annotation `berth.dev/ports`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use berth_actors::model::{DesiredPort, Protocol};

use super::ports::Offered;
use crate::api::{self, Problem};
use crate::reconcile::limits::{self, MAX_PORTS};
use crate::support::{as_meant, list_entries};

/// What joins the parts of one entry.
const JOINTS: [&str; 3] = [":", "/", "-"];

/// Reads entries such as `http`, `80`, `7777/UDP` and `7000-7009/UDP`, each perhaps after `PUBLIC:`.
pub(super) fn pick(typed: &str, offered: &Offered) -> Result<Vec<DesiredPort>, Problem> {
    let mut picked = Vec::new();
    let mut exact_numbers = BTreeMap::new();
    let mut count = 0;
    for entry in entries(typed) {
        let ports = ports_of(&entry, offered)?;
        count += ports.len();
        check_count(count)?;
        for port in ports {
            match exact_numbers.insert(port.wanted.clone(), port.exact) {
                None => picked.push(port),
                Some(earlier) if earlier == port.exact => {}
                Some(_) => {
                    let advice = "for a second public number, write a PortClaim";
                    return Err(invalid(&format!("port {} is listed twice; {advice}", port.wanted)));
                }
            }
        }
    }
    limits::check_ports(picked.len())?;
    picked.shrink_to_fit();
    if picked.is_empty() { Err(invalid("it names no port")) } else { Ok(picked) }
}

/// Refuses two ports that need one public number.
pub(super) fn check_exact_numbers(ports: &[DesiredPort]) -> Result<(), Problem> {
    let mut owners = BTreeMap::new();
    for port in ports {
        let Some(public) = port.exact.map(|exact| port.at(exact)) else { continue };
        if let Some(other) = owners.insert(public.clone(), port.wanted.port) {
            return Err(invalid(&format!("ports {other} and {} both ask for {public}", port.wanted.port)));
        }
    }
    Ok(())
}

fn check_count(count: usize) -> Result<(), Problem> {
    if count > MAX_PORTS {
        return Err(Problem::new("TooManyPorts", format!("a claim has at most {MAX_PORTS} ports")));
    }
    Ok(())
}

/// A space beside a joint, as in `19092: 9092`, does not end an entry.
fn entries(typed: &str) -> Vec<String> {
    let typed = as_meant(typed).to_ascii_lowercase();
    // A list may be written as in YAML, with a dash before each line.
    let lines = typed.lines().map(|line| line.trim().trim_start_matches("- "));
    let mut entries = Vec::new();
    for line in lines {
        let mut line = line.split_whitespace().collect::<Vec<_>>().join(" ");
        for joint in JOINTS {
            line = line.replace(&format!(" {joint}"), joint).replace(&format!("{joint} "), joint);
        }
        entries.extend(list_entries(&line));
    }
    entries
}

fn ports_of(entry: &str, offered: &Offered) -> Result<Vec<DesiredPort>, Problem> {
    let (numbers, protocol) = without_protocol(entry)?;
    let Some((public, own)) = numbers.split_once(':') else { return own_ports(numbers, protocol, entry, offered) };
    let public = run(public, entry)?;
    let mut ports = own_ports(own, protocol, entry, offered).map_err(|mut problem| {
        if offered.has_number(*public.start()) {
            problem.message += &format!("; in {entry:?}, the public number has to come first");
        }
        problem
    })?;
    let first = ports.first().map_or(0, |port| port.wanted.port);
    let last = ports.last().map_or(0, |port| port.wanted.port);
    if public.len() > 1 && public.len() != (first..=last).len() {
        return Err(invalid(&format!("the two sides of {entry:?} differ in length")));
    }
    for port in &mut ports {
        let exact = public.start().checked_add(port.wanted.port - first);
        port.exact = Some(exact.ok_or_else(|| invalid(&format!("{entry:?} runs past 65535")))?);
    }
    Ok(ports)
}

fn without_protocol(entry: &str) -> Result<(&str, Option<Protocol>), Problem> {
    match entry.split_once('/') {
        None => Ok((entry, None)),
        Some((numbers, "tcp")) => Ok((numbers, Some(Protocol::Tcp))),
        Some((numbers, "udp")) => Ok((numbers, Some(Protocol::Udp))),
        Some((_, rest)) if rest.contains(':') => {
            Err(invalid(&format!("in {entry:?}, the protocol has to come last, as in 5353:53/UDP")))
        }
        Some(_) => Err(Problem::new("UnsupportedProtocol", format!("{entry:?} is neither TCP nor UDP"))),
    }
}

/// In the order of their numbers. A number without a protocol can stand for two ports.
fn own_ports(
    text: &str,
    protocol: Option<Protocol>,
    entry: &str,
    offered: &Offered,
) -> Result<Vec<DesiredPort>, Problem> {
    if offered.has_name(text) || text.contains(|c: char| c.is_alphabetic()) {
        return Ok(vec![offered.named(text, protocol)?]);
    }
    let numbers = run(text, entry)?;
    check_count(numbers.len())?;
    let run = (numbers.len() > 1).then_some(*numbers.start());
    let mut ports = Vec::new();
    for number in numbers {
        ports.extend(offered.find(number, protocol)?.into_iter().map(|port| DesiredPort { run, ..port }));
    }
    Ok(ports)
}

/// One number, or several in a row.
fn run(text: &str, entry: &str) -> Result<RangeInclusive<u16>, Problem> {
    let number = |text: &str| {
        let forms = "a run such as 7000-7009/UDP, or a public number and a port such as 19092:9092";
        let number = text.parse().ok().filter(|number| *number != 0_u16);
        number.ok_or_else(|| invalid(&format!("{entry:?} is not a port from 1 to 65535, {forms}")))
    };
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let numbers = number(first)?..=number(last)?;
    if numbers.is_empty() { Err(invalid(&format!("{entry:?} runs backwards"))) } else { Ok(numbers) }
}

fn invalid(cause: &str) -> Problem {
    Problem::new("InvalidAnnotation", format!("{}: {cause}", api::PORTS_ANNOTATION))
}
