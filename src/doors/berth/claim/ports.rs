//! Which of a target's ports a claim is for.

use std::collections::BTreeSet;

use berth_actors::model::{DesiredPort, ObjectRef, Protocol};

use crate::api::{self, ClaimPort, Problem};
use crate::cluster::PODS;
use crate::doors::berth::delegated::original_ports;
use crate::reconcile::limits::{self, MAX_PORTS};
use crate::reconcile::sources::Reader;

/// The ports that a Service or Pod declares.
pub(super) struct Offered {
    target: ObjectRef,
    ports: Vec<Port>,
}

struct Port {
    name: Option<String>,
    number: u16,
    protocol: Result<Protocol, String>,
}

/// `None` if the target does not exist.
pub(super) fn offered(reader: &Reader, target: &ObjectRef) -> Result<Option<Offered>, Problem> {
    let (namespace, name) = (target.namespace(), target.name());
    let port = |name: Option<&str>, number, protocol: Result<_, &str>| Port {
        name: name.map(str::to_owned),
        number,
        protocol: protocol.map_err(str::to_owned),
    };
    let ports = if target.kind() == PODS.id {
        let Some(pod) = reader.pods().named(namespace, name) else { return Ok(None) };
        let ports = pod.body.as_ref().map_err(Problem::clone)?.ports.iter();
        ports.map(|found| port(found.name.as_deref(), found.container_port, found.protocol())).collect()
    } else {
        let Some(service) = reader.services().named(namespace, name) else { return Ok(None) };
        let ports = original_ports(&service.meta, service.body.as_ref().map_err(Problem::clone)?);
        ports.iter().map(|found| port(found.name.as_deref(), found.port, found.protocol())).collect()
    };
    Ok(Some(Offered { target: target.clone(), ports }))
}

impl Port {
    fn ask(&self) -> Result<DesiredPort, Problem> {
        let protocol = self.protocol.as_ref().map_err(|protocol| {
            Problem::new(
                "UnsupportedProtocol",
                format!("port {} is {protocol}; Berth balances TCP and UDP", self.number),
            )
        })?;
        let ask = DesiredPort::new(self.number, *protocol);
        Ok(DesiredPort { name: self.name.clone().unwrap_or(ask.name), ..ask })
    }
}

impl Offered {
    pub fn all(&self) -> Result<Vec<DesiredPort>, Problem> {
        if self.ports.is_empty() {
            return Err(Problem::new("NoPorts", format!("{} has no ports", self.target)));
        }
        let asks = without_repeats(self.ports.iter().map(Port::ask).collect::<Result<_, _>>()?);
        limits::check_ports(asks.len())?;
        Ok(asks)
    }

    /// A pod may listen on ports that it does not declare; a Service has only its own.
    fn find(&self, number: u16, protocol: Option<Protocol>) -> Result<Vec<DesiredPort>, Problem> {
        let is_it =
            |port: &&Port| port.number == number && protocol.is_none_or(|protocol| port.protocol == Ok(protocol));
        let found: Vec<_> = self.ports.iter().filter(is_it).map(Port::ask).collect::<Result<_, _>>()?;
        match protocol {
            _ if !found.is_empty() => Ok(found),
            _ if self.target.kind() == PODS.id => Ok(vec![DesiredPort::new(number, protocol.unwrap_or(Protocol::Tcp))]),
            Some(protocol) => Err(self.lacks(format!("{number}/{protocol}"))),
            None => Err(self.lacks(number)),
        }
    }

    fn lacks(&self, port: impl std::fmt::Display) -> Problem {
        Problem::new("PortNotFound", format!("{} has no port {port}", self.target))
    }
}

fn without_repeats(mut asks: Vec<DesiredPort>) -> Vec<DesiredPort> {
    let mut seen = BTreeSet::new();
    asks.retain(|ask| seen.insert(ask.wanted.clone()));
    asks.shrink_to_fit();
    asks
}

/// Reads `berth.dev/ports`: names, `80`, `7777/UDP` or runs such as `7000-7009/UDP`.
pub(super) fn pick(picks: &str, offered: &Offered) -> Result<Vec<DesiredPort>, Problem> {
    let invalid = |cause: String| Problem::new("InvalidAnnotation", format!("{}: {cause}", api::PORTS_ANNOTATION));
    let too_many = || Problem::new("TooManyPorts", format!("a claim has at most {MAX_PORTS} ports"));
    let mut asks = Vec::new();
    for item in picks.split(|c: char| c == ',' || c == ';' || c.is_whitespace()).filter(|item| !item.is_empty()) {
        if asks.len() >= MAX_PORTS {
            return Err(too_many());
        } else if let Some(named) = offered.ports.iter().find(|port| port.name.as_deref() == Some(item)) {
            asks.push(named.ask()?);
            continue;
        }
        let (numbers, protocol) =
            item.split_once('/').map_or((item, None), |(numbers, protocol)| (numbers, Some(protocol)));
        if protocol.is_none() && numbers.contains(|c: char| c.is_ascii_alphabetic()) {
            return Err(offered.lacks(format!("named {item:?}")));
        }
        let protocol = protocol.map(|name| match name.parse() {
            Ok(protocol @ (Protocol::Tcp | Protocol::Udp)) => Ok(protocol),
            _ => Err(Problem::new("UnsupportedProtocol", format!("{item:?} is neither TCP nor UDP"))),
        });
        let number = |text: &str| {
            let number = text.parse().ok().filter(|number| *number != 0_u16);
            number.ok_or_else(|| {
                invalid(format!("{item:?} is not a port from 1 to 65535, or a run such as 7000-7009/UDP"))
            })
        };
        let (first, last) = numbers.split_once('-').unwrap_or((numbers, numbers));
        let (first, last, protocol) = (number(first)?, number(last)?, protocol.transpose()?);
        if first > last {
            return Err(invalid(format!("{item:?} runs backwards")));
        } else if asks.len() + usize::from(last - first) >= MAX_PORTS {
            return Err(too_many());
        }
        for number in first..=last {
            let run = (first < last).then_some(first);
            asks.extend(offered.find(number, protocol)?.into_iter().map(|ask| DesiredPort { run, ..ask }));
        }
    }
    // A number without a protocol can stand for two ports.
    let asks = without_repeats(asks);
    limits::check_ports(asks.len())?;
    if asks.is_empty() { Err(invalid("it names no port".into())) } else { Ok(asks) }
}

/// The asks of a hand-written list. Without its target, a port keeps the name that it had in `last`.
pub(super) fn listed(
    ports: &[ClaimPort],
    offered: Option<&Offered>,
    last: &[DesiredPort],
) -> Result<Vec<DesiredPort>, Problem> {
    limits::check_ports(ports.len())?;
    let (mut asks, mut own, mut external) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for port in ports {
        let plain = DesiredPort::new(port.port, port.protocol.into());
        if port.port == 0 || !own.insert(plain.wanted.clone()) {
            return Err(Problem::invalid(format!("port {} is listed twice, or is 0", plain.wanted.socket())));
        } else if let Some(twice) =
            port.external_port.map(|exact| plain.at(exact)).filter(|key| !external.insert(key.clone()))
        {
            return Err(Problem::invalid(format!("externalPort {twice} is listed twice")));
        }
        let known = match offered {
            Some(offered) => offered.find(port.port, Some(plain.wanted.protocol))?.into_iter().next(),
            None => last.iter().find(|ask| ask.wanted == plain.wanted).cloned(),
        };
        asks.push(DesiredPort { exact: port.external_port, ..known.unwrap_or(plain) });
    }
    Ok(asks)
}
