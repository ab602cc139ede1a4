//! Which of a target's ports a claim is for.

use std::collections::BTreeSet;

use berth_actors::model::{DesiredPort, ListenerKey, ObjectRef, Protocol};

use crate::api::{self, ClaimPort, OwnPort, Problem, Transport};
use crate::cluster::{Meta, PODS, PortRole};
use crate::doors::berth::delegated::original_ports;
use crate::doors::pool::ports_of;
use crate::reconcile::limits;
use crate::reconcile::objects::Reader;
use crate::support::as_meant;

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
    pub fn find(&self, number: u16, protocol: Option<Protocol>) -> Result<Vec<DesiredPort>, Problem> {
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

    pub fn has_number(&self, number: u16) -> bool {
        self.ports.iter().any(|port| port.number == number)
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.ports.iter().any(|port| port.name.as_deref() == Some(name))
    }

    pub fn named(&self, name: &str, protocol: Option<Protocol>) -> Result<DesiredPort, Problem> {
        let found = self.ports.iter().find(|port| port.name.as_deref() == Some(name));
        let desired = found.ok_or_else(|| self.lacks(format!("named {name:?}")))?.desired()?;
        match protocol {
            Some(protocol) if protocol != desired.wanted.protocol => {
                Err(self.lacks(format!("named {name:?} for {protocol}")))
            }
            _ => Ok(desired),
        }
    }

    fn lacks(&self, port: impl std::fmt::Display) -> Problem {
        Problem::new("PortNotFound", format!("{} has no port {port}", self.target))
    }
}

/// The ports that this very object holds, and has not given up since.
pub(super) fn granted_to(reader: &Reader, claim: &Meta) -> BTreeSet<ListenerKey> {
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

/// The ports that were free to shift, and are granted on other numbers than their own.
pub(super) fn shifted(reader: &Reader, claim: &ObjectRef) -> BTreeSet<ListenerKey> {
    let mut shifted = BTreeSet::new();
    for (balancer, _) in reader.reservations(claim) {
        for (key, listener) in balancer.listeners_of(claim) {
            let desired = &listener.grant.desired;
            if desired.exact.is_none() && key.port != desired.wanted.port {
                shifted.insert(desired.wanted.clone());
            }
        }
    }
    shifted
}

fn without_repeats(mut all: Vec<DesiredPort>) -> Vec<DesiredPort> {
    let mut seen = BTreeSet::new();
    all.retain(|desired| seen.insert(desired.wanted.clone()));
    all.shrink_to_fit();
    all
}

/// The ports of a hand-written list. Without its target, each is as it was in `last`.
pub(super) fn listed(
    ports: &[ClaimPort],
    target: &ObjectRef,
    offered: Option<&Offered>,
    last: &[DesiredPort],
) -> Result<Vec<DesiredPort>, Problem> {
    limits::check_ports(ports.len())?;
    let mut all = Vec::new();
    let mut own = BTreeSet::new();
    let mut external = BTreeSet::new();
    for port in ports {
        let known = match &port.port {
            OwnPort::Number(number) => by_number(*number, port.protocol, offered, last)?,
            OwnPort::Name(typed) => {
                let name = as_meant(typed).to_ascii_lowercase();
                match name.parse() {
                    Ok(number) => by_number(number, port.protocol, offered, last)?,
                    Err(_) => by_name(&name, port.protocol, offered, last)?.ok_or_else(|| missing(target))?,
                }
            }
        };
        if known.wanted.port == 0 || !own.insert(known.wanted.clone()) {
            return Err(Problem::invalid(format!("port {} is listed twice, or is 0", known.wanted.socket())));
        }
        if let Some(key) = port.external_port.map(|exact| known.at(exact))
            && !external.insert(key.clone())
        {
            return Err(Problem::invalid(format!("externalPort {key} is listed twice")));
        }
        all.push(DesiredPort { exact: port.external_port, ..known });
    }
    Ok(all)
}

fn by_number(
    number: u16,
    protocol: Transport,
    offered: Option<&Offered>,
    last: &[DesiredPort],
) -> Result<DesiredPort, Problem> {
    let plain = DesiredPort::new(number, protocol.into());
    let known = match offered {
        Some(offered) => offered.find(number, Some(plain.wanted.protocol))?.into_iter().next(),
        None => last.iter().find(|desired| desired.wanted == plain.wanted).cloned(),
    };
    Ok(known.unwrap_or(plain))
}

/// The API server fills in TCP, so only UDP says anything.
fn by_name(
    name: &str,
    protocol: Transport,
    offered: Option<&Offered>,
    last: &[DesiredPort],
) -> Result<Option<DesiredPort>, Problem> {
    match offered {
        Some(offered) => offered.named(name, (protocol == Transport::Udp).then_some(Protocol::Udp)).map(Some),
        None => Ok(last.iter().find(|desired| desired.name == name).cloned()),
    }
}

pub(super) fn missing(target: &ObjectRef) -> Problem {
    Problem::new("TargetNotFound", format!("{target} does not exist, so its ports are unknown"))
}
