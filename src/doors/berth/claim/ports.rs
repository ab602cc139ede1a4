//! Which of a target's ports a claim is for.

use std::collections::BTreeSet;

use berth_actors::model::{DesiredPort, ListenerKey, ObjectRef, Protocol};

use crate::api::{self, ClaimPort, Problem};
use crate::cluster::{Meta, PODS, PortRole};
use crate::doors::berth::delegated::original_ports;
use crate::doors::pool::ports_of;
use crate::reconcile::limits::{self, MAX_PORTS};
use crate::reconcile::objects::Reader;

const PORTS_UNCLEAR: &str = "PortsUnclear";
const NO_PORTS: &str = "NoPorts";

/// Whether the problem is that no port is known to be the target's own.
pub(super) fn are_unknown(problem: &Problem) -> bool {
    [PORTS_UNCLEAR, NO_PORTS].contains(&problem.reason)
}

/// The ports that a Service or Pod declares.
pub(super) struct Offered {
    target: ObjectRef,
    ports: Vec<Port>,
}

struct Port {
    name: Option<String>,
    number: u16,
    protocol: Result<Protocol, String>,
    role: PortRole,
}

/// `None` if the target does not exist.
pub(super) fn offered(reader: &Reader, target: &ObjectRef) -> Result<Option<Offered>, Problem> {
    let port = |name: Option<&str>, number, protocol: Result<_, &str>, role| Port {
        name: name.map(str::to_owned),
        number,
        protocol: protocol.map_err(str::to_owned),
        role,
    };
    let ports = if target.kind() == PODS.id {
        let Some(pod) = reader.pods().named(target.namespace(), target.name()) else { return Ok(None) };
        let ports = pod.body.as_ref().map_err(Problem::clone)?.ports.iter();
        ports.map(|found| port(found.name.as_deref(), found.container_port, found.protocol(), found.role)).collect()
    } else {
        let Some(service) = reader.services().named(target.namespace(), target.name()) else { return Ok(None) };
        let ports = original_ports(&service.meta, service.body.as_ref().map_err(Problem::clone)?);
        ports.iter().map(|found| port(found.name.as_deref(), found.port, found.protocol(), PortRole::Own)).collect()
    };
    Ok(Some(Offered { target: target.clone(), ports }))
}

impl Port {
    fn desired(&self) -> Result<DesiredPort, Problem> {
        let protocol = self.protocol.as_ref().map_err(|protocol| {
            Problem::new(
                "UnsupportedProtocol",
                format!("port {} is {protocol}; Berth balances TCP and UDP", self.number),
            )
        })?;
        let desired = DesiredPort::new(self.number, *protocol);
        Ok(DesiredPort { name: self.name.clone().unwrap_or(desired.name), ..desired })
    }
}

impl Offered {
    /// The ports of a claim that names none: the target's own, and any other that the claim has already.
    pub fn by_default(&self, reader: &Reader, claim: &Meta) -> Result<Vec<DesiredPort>, Problem> {
        let has_others = self.ports.iter().any(|port| port.role != PortRole::Own);
        let granted = if has_others { granted_to(reader, claim) } else { BTreeSet::new() };
        let is_granted = |port: &Port| port.desired().is_ok_and(|desired| granted.contains(&desired.wanted));
        let chosen = self.ports.iter().filter(|port| port.role == PortRole::Own || is_granted(port));
        let chosen = without_repeats(chosen.map(Port::desired).collect::<Result<_, _>>()?);
        limits::check_ports(chosen.len())?;
        if chosen.is_empty() { Err(self.lacks_own_ports()) } else { Ok(chosen) }
    }

    fn lacks_own_ports(&self) -> Problem {
        let target = &self.target;
        let advice =
            format!("name the ports to publish in the annotation {}, or in a PortClaim", api::PORTS_ANNOTATION);
        let unclear = self.ports.iter().filter(|port| port.role == PortRole::Unclear);
        let unclear: Vec<_> = unclear.map(|port| port.number.to_string()).collect();
        if !unclear.is_empty() {
            let numbers = unclear.join(", ");
            let message = format!("several containers of {target} declare ports, and one may be a sidecar; {advice}");
            Problem::new(PORTS_UNCLEAR, format!("{message}: they declare {numbers}"))
        } else if self.ports.is_empty() {
            Problem::new(NO_PORTS, format!("{target} has no ports"))
        } else {
            Problem::new(NO_PORTS, format!("only sidecars of {target} declare ports; {advice}"))
        }
    }

    /// A pod may listen on ports that it does not declare; a Service has only its own.
    fn find(&self, number: u16, protocol: Option<Protocol>) -> Result<Vec<DesiredPort>, Problem> {
        let is_it =
            |port: &&Port| port.number == number && protocol.is_none_or(|protocol| port.protocol == Ok(protocol));
        let found: Vec<_> = self.ports.iter().filter(is_it).map(Port::desired).collect::<Result<_, _>>()?;
        if !found.is_empty() {
            return Ok(found);
        } else if self.target.kind() == PODS.id {
            return Ok(vec![DesiredPort::new(number, protocol.unwrap_or(Protocol::Tcp))]);
        }
        match protocol {
            Some(protocol) => Err(self.lacks(format!("{number}/{protocol}"))),
            None => Err(self.lacks(number)),
        }
    }

    fn lacks(&self, port: impl std::fmt::Display) -> Problem {
        Problem::new("PortNotFound", format!("{} has no port {port}", self.target))
    }
}

/// The ports that this very object holds, and has not given up since.
fn granted_to(reader: &Reader, claim: &Meta) -> BTreeSet<ListenerKey> {
    let mut granted = BTreeSet::new();
    for (balancer, _) in reader.reservations(&claim.object) {
        let grants = balancer.listeners_of(&claim.object).map(|(_, listener)| &listener.grant);
        let own = grants.filter(|grant| grant.owner.uid == *claim.uid);
        granted.extend(own.map(|grant| grant.desired.wanted.clone()));
    }
    let last_asked = reader.last_asked(&claim.object);
    if !last_asked.is_empty() {
        granted.retain(|key| ports_of(last_asked).any(|(_, port)| port.wanted == *key));
    }
    granted
}

fn without_repeats(mut all: Vec<DesiredPort>) -> Vec<DesiredPort> {
    let mut seen = BTreeSet::new();
    all.retain(|desired| seen.insert(desired.wanted.clone()));
    all.shrink_to_fit();
    all
}

/// Reads `berth.dev/ports`: names, `80`, `7777/UDP` or runs such as `7000-7009/UDP`.
pub(super) fn pick(picks: &str, offered: &Offered) -> Result<Vec<DesiredPort>, Problem> {
    let too_many = || Problem::new("TooManyPorts", format!("a claim has at most {MAX_PORTS} ports"));
    let mut picked = Vec::new();
    for item in picks.split(|c: char| c == ',' || c == ';' || c.is_whitespace()).filter(|item| !item.is_empty()) {
        if picked.len() >= MAX_PORTS {
            return Err(too_many());
        } else if let Some(named) = offered.ports.iter().find(|port| port.name.as_deref() == Some(item)) {
            picked.push(named.desired()?);
            continue;
        }
        let Run { first, last, protocol } = Run::parse(item, offered)?;
        if picked.len() + usize::from(last - first) >= MAX_PORTS {
            return Err(too_many());
        }
        let run = (first < last).then_some(first);
        for number in first..=last {
            picked.extend(offered.find(number, protocol)?.into_iter().map(|port| DesiredPort { run, ..port }));
        }
    }
    // A number without a protocol can stand for two ports.
    let picked = without_repeats(picked);
    limits::check_ports(picked.len())?;
    if picked.is_empty() { Err(invalid_pick("it names no port")) } else { Ok(picked) }
}

/// One or more port numbers in a row.
struct Run {
    first: u16,
    last: u16,
    protocol: Option<Protocol>,
}

impl Run {
    /// For an item that is not the name of an offered port.
    fn parse(item: &str, offered: &Offered) -> Result<Self, Problem> {
        let (numbers, protocol) =
            item.split_once('/').map_or((item, None), |(numbers, protocol)| (numbers, Some(protocol)));
        if protocol.is_none() && numbers.contains(|c: char| c.is_ascii_alphabetic()) {
            return Err(offered.lacks(format!("named {item:?}")));
        }
        let number = |text: &str| {
            let number = text.parse().ok().filter(|number| *number != 0_u16);
            number.ok_or_else(|| {
                invalid_pick(&format!("{item:?} is not a port from 1 to 65535, or a run such as 7000-7009/UDP"))
            })
        };
        let (first, last) = numbers.split_once('-').unwrap_or((numbers, numbers));
        let first = number(first)?;
        let last = number(last)?;
        let protocol = match protocol.map(str::parse) {
            None => None,
            Some(Ok(protocol @ (Protocol::Tcp | Protocol::Udp))) => Some(protocol),
            Some(_) => return Err(Problem::new("UnsupportedProtocol", format!("{item:?} is neither TCP nor UDP"))),
        };
        if first > last {
            return Err(invalid_pick(&format!("{item:?} runs backwards")));
        }
        Ok(Self { first, last, protocol })
    }
}

fn invalid_pick(cause: &str) -> Problem {
    Problem::new("InvalidAnnotation", format!("{}: {cause}", api::PORTS_ANNOTATION))
}

/// The ports of a hand-written list. Without its target, a port keeps the name that it had in `last`.
pub(super) fn listed(
    ports: &[ClaimPort],
    offered: Option<&Offered>,
    last: &[DesiredPort],
) -> Result<Vec<DesiredPort>, Problem> {
    limits::check_ports(ports.len())?;
    let mut all = Vec::new();
    let mut own = BTreeSet::new();
    let mut external = BTreeSet::new();
    for port in ports {
        let plain = DesiredPort::new(port.port, port.protocol.into());
        if port.port == 0 || !own.insert(plain.wanted.clone()) {
            return Err(Problem::invalid(format!("port {} is listed twice, or is 0", plain.wanted.socket())));
        }
        if let Some(key) = port.external_port.map(|exact| plain.at(exact))
            && !external.insert(key.clone())
        {
            return Err(Problem::invalid(format!("externalPort {key} is listed twice")));
        }
        let known = match offered {
            Some(offered) => offered.find(port.port, Some(plain.wanted.protocol))?.into_iter().next(),
            None => last.iter().find(|desired| desired.wanted == plain.wanted).cloned(),
        };
        all.push(DesiredPort { exact: port.external_port, ..known.unwrap_or(plain) });
    }
    Ok(all)
}
