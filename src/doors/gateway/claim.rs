//! The claim that a Gateway amounts to.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_actors::DesiredClaim;
use berth_actors::model::{BackendSpecs, DesiredPort, ListenerKey, Name, ObjectRef, OwnRanges, Owner, Request};

use super::api::{GatewaySpec, Listener};
use super::class::{self, INVALID_PARAMETERS};
use super::tables::TABLES;
use super::{attachment, backends};
use crate::api::{BalancerPoolSpec, Mode, Problem};
use crate::cluster::Meta;
use crate::doors::pool::{backends_of_ports, check_protocols, parse_address, ports_of};
use crate::reconcile::limits;
use crate::reconcile::objects::Reader;

pub const UNSUPPORTED_ADDRESS: &str = "UnsupportedAddress";
pub const ADDRESS_NOT_USABLE: &str = "AddressNotUsable";
pub const PORT_UNAVAILABLE: &str = "PortUnavailable";

/// What comes of a Gateway's spec.
pub struct GatewayClaim {
    /// With a problem, the Gateway keeps the ports that it has. `None` if no listener can be served.
    pub request: Result<Option<(Name, Arc<Request>)>, Problem>,
    /// For each listener, why it is left out of the request.
    pub refusals: Vec<Option<Problem>>,
}

impl GatewayClaim {
    /// `None` if the Gateway is another controller's.
    pub fn of(reader: &Reader, gateway: &Meta, spec: &GatewaySpec) -> Option<Self> {
        let pool = class::pool_for(reader, gateway, spec)?;
        let held = reader.held(&gateway.object);
        let held: BTreeSet<_> = ports_of(&held).map(|(_, port)| &port.wanted).collect();
        let mut ports = Vec::new();
        let mut refusals = Vec::new();
        for listener in &spec.listeners {
            let port = desired_port(listener, pool.as_ref().ok().map(|(_, pool)| *pool), &held, &ports);
            refusals.push(port.as_ref().err().cloned());
            ports.extend(port);
        }
        let request = pool.and_then(|(name, pool)| {
            let request = request_for(gateway, spec, pool, ports)?;
            Ok((!request.ports.is_empty()).then(|| (name, Arc::new(request))))
        });
        Some(Self { request, refusals })
    }
}

fn request_for(
    gateway: &Meta,
    spec: &GatewaySpec,
    pool: &BalancerPoolSpec,
    mut ports: Vec<DesiredPort>,
) -> Result<Request, Problem> {
    if spec.infrastructure.parameters_ref.is_some() {
        let message = "Berth takes no infrastructure.parametersRef; the class names the pool";
        return Err(Problem::new(INVALID_PARAMETERS, message));
    }
    let settings = pool.listener.checked()?;
    for port in &mut ports {
        port.settings = settings.clone();
    }
    let owner = Owner { claim: gateway.object.clone(), uid: gateway.uid.to_string(), target: None };
    let mut request = Request::new(owner, gateway.created, ports);
    request.placement.address = address_of(spec)?;
    request.placement.class = Some(spec.gateway_class_name.as_str().into());
    limits::check_request(&request)?;
    Ok(request)
}

/// A claim is granted whole or not at all, so a listener that can never be served is left out of it.
fn desired_port(
    listener: &Listener,
    pool: Option<&BalancerPoolSpec>,
    held: &BTreeSet<&ListenerKey>,
    earlier: &[DesiredPort],
) -> Result<DesiredPort, Problem> {
    let Listener { name, port, protocol, .. } = listener;
    let unsupported = || Problem::new("UnsupportedProtocol", format!("Berth serves TCP and UDP, and not {protocol}"));
    let plain = DesiredPort::new(*port, listener.protocol().ok_or_else(unsupported)?);
    let desired = DesiredPort { name: name.clone(), exact: Some(*port), ..plain };
    if let Some(twin) = earlier.iter().find(|other| other.wanted == desired.wanted) {
        return Err(Problem::new(PORT_UNAVAILABLE, format!("the listener {} has the same port", twin.name)));
    }
    // An edit of the pool takes no port away.
    if held.contains(&desired.wanted) {
        return Ok(desired);
    }
    let Some(pool) = pool else { return Ok(desired) };
    check_protocols(pool, std::slice::from_ref(&desired))?;
    if !(pool.ports.from..=pool.ports.to).contains(port) || pool.ports.blocked.contains(port) {
        return Err(Problem::new(PORT_UNAVAILABLE, format!("port {port} is blocked or outside the pool's range")));
    }
    Ok(desired)
}

/// An entry without a value leaves the choice to Berth.
fn address_of(spec: &GatewaySpec) -> Result<Option<String>, Problem> {
    let mut kinds = spec.addresses.iter().filter_map(|address| address.kind.as_deref());
    if let Some(kind) = kinds.find(|kind| !["IPAddress", "Hostname"].contains(kind)) {
        let message = format!("an address must be an IPAddress or a Hostname, and not a {kind}");
        return Err(Problem::new(UNSUPPORTED_ADDRESS, message));
    }
    match &spec.addresses[..] {
        [] => Ok(None),
        [address] => parse_address(&address.value).map_err(|message| Problem::new(ADDRESS_NOT_USABLE, message)),
        _ => Err(Problem::new(
            ADDRESS_NOT_USABLE,
            "a Gateway has one address; make another Gateway for each further one",
        )),
    }
}

pub fn desired(reader: &Reader, subject: &ObjectRef) -> Option<DesiredClaim> {
    let found = reader.part(&TABLES).gateways.get(subject)?;
    let held = reader.held(subject);
    let Some(gateway) = found.get() else { return (!held.is_empty()).then(DesiredClaim::default) };
    let requests = match GatewayClaim::of(reader, &found.meta, &gateway.spec)?.request {
        Ok(request) => vec![request?],
        Err(_) => Vec::new(),
    };
    let attached = attachment::routes_on(reader, &found.meta, &gateway.spec);
    let backends = backends_of_ports(ports_of(requests.iter().chain(&held)), |pool, port, most| {
        let pool = &reader.pools().named("", pool)?.get()?.spec;
        if pool.mode != Mode::Direct {
            return None;
        }
        let routes = reader.noting(reader.part(&TABLES).routes(port.wanted.protocol));
        if routes.unavailable().is_some() {
            return None;
        }
        let route = listener_of(&gateway.spec, port).and_then(|index| attached[index].oldest);
        Some(match route.and_then(|route| Some((&route.meta, route.get()?))) {
            Some((meta, route)) => backends::behind(reader, meta, &route.spec, pool, most),
            None => BackendSpecs::new(),
        })
    });
    Some(DesiredClaim { requests, ranges: Some(OwnRanges::EVERYONE), backends, ..DesiredClaim::default() })
}

/// The position of the listener for a port, which may still go by an older number.
fn listener_of(spec: &GatewaySpec, port: &DesiredPort) -> Option<usize> {
    let find = |fits: &dyn Fn(&Listener) -> bool| {
        spec.listeners.iter().position(|listener| listener.protocol() == Some(port.wanted.protocol) && fits(listener))
    };
    find(&|listener| listener.port == port.wanted.port).or_else(|| find(&|listener| listener.name == port.name))
}
