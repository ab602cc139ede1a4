//! What a Gateway asks of its pool.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_actors::model::{BackendSpecs, DesiredPort, ListenerKey, Name, ObjectRef, Owner, Request};
use berth_actors::{DesiredBackends, DesiredClaim};

use super::api::{GatewaySpec, Listener};
use super::class::{self, INVALID_PARAMETERS};
use super::{TABLES, attachment, backends};
use crate::api::{BalancerPoolSpec, Mode, Problem};
use crate::cluster::Meta;
use crate::doors::pool::{check_protocols, parse_address};
use crate::reconcile::limits::{self, Allowance};
use crate::reconcile::sources::Reader;

pub const UNSUPPORTED_ADDRESS: &str = "UnsupportedAddress";
pub const ADDRESS_NOT_USABLE: &str = "AddressNotUsable";
pub const PORT_UNAVAILABLE: &str = "PortUnavailable";

pub struct Intent {
    /// With a problem, the Gateway keeps the ports that it has. `None` if no listener can be served.
    pub request: Result<Option<(Name, Arc<Request>)>, Problem>,
    /// For each listener, why it is not asked for.
    pub refusals: Vec<Option<Problem>>,
}

/// `None` if the Gateway is another controller's.
pub fn intent(reader: &Reader, gateway: &Meta, spec: &GatewaySpec) -> Option<Intent> {
    let pool = class::pool_for(reader, gateway, spec)?;
    let held = reader.held(&gateway.object);
    let held: BTreeSet<_> = held.iter().flat_map(|(_, request)| &request.ports).map(|ask| &ask.wanted).collect();
    let (mut asks, mut refusals) = (Vec::new(), Vec::new());
    for listener in &spec.listeners {
        let ask = ask_for(listener, pool.as_ref().ok().map(|(_, pool)| *pool), &held, &asks);
        refusals.push(ask.as_ref().err().cloned());
        asks.extend(ask);
    }
    let request = pool.and_then(|(name, pool)| {
        if spec.infrastructure.parameters_ref.is_some() {
            let message = "Berth takes no infrastructure.parametersRef; the class names the pool";
            return Err(Problem::new(INVALID_PARAMETERS, message));
        }
        let settings = pool.listener.checked()?;
        asks.iter_mut().for_each(|ask| ask.settings = settings.clone());
        let owner = Owner { claim: gateway.object.clone(), uid: gateway.uid.to_string(), target: None };
        let mut request = Request::new(owner, gateway.created, asks);
        request.placement.address = address_of(spec)?;
        limits::check_request(&request)?;
        Ok((!request.ports.is_empty()).then(|| (name.into(), Arc::new(request))))
    });
    Some(Intent { request, refusals })
}

/// A claim is granted whole or not at all, so a listener that can never be served is left out of it.
fn ask_for(
    listener: &Listener,
    pool: Option<&BalancerPoolSpec>,
    held: &BTreeSet<&ListenerKey>,
    earlier: &[DesiredPort],
) -> Result<DesiredPort, Problem> {
    let Listener { name, port, protocol, .. } = listener;
    let unsupported = || Problem::new("UnsupportedProtocol", format!("Berth serves TCP and UDP, and not {protocol}"));
    let plain = DesiredPort::new(*port, listener.protocol().ok_or_else(unsupported)?);
    let ask = DesiredPort { name: name.clone(), exact: Some(*port), ..plain };
    if let Some(twin) = earlier.iter().find(|other| other.wanted == ask.wanted) {
        return Err(Problem::new(PORT_UNAVAILABLE, format!("the listener {} has the same port", twin.name)));
    }
    // An edit of the pool takes no port away.
    let Some(pool) = pool.filter(|_| !held.contains(&ask.wanted)) else { return Ok(ask) };
    check_protocols(pool, std::slice::from_ref(&ask))?;
    if !(pool.ports.from..=pool.ports.to).contains(port) || pool.ports.blocked.contains(port) {
        return Err(Problem::new(PORT_UNAVAILABLE, format!("port {port} is blocked or outside the pool's range")));
    }
    Ok(ask)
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

pub fn wish(reader: &Reader, subject: &ObjectRef) -> Option<DesiredClaim> {
    let (found, held) = (reader.part(&TABLES).gateways.get(subject)?, reader.held(subject));
    let Some(gateway) = found.get() else { return (!held.is_empty()).then(DesiredClaim::default) };
    let (meta, spec) = (&*found.meta, &gateway.spec);
    let ask = match intent(reader, meta, spec)?.request {
        Ok(ask) => Some(ask?),
        Err(_) => None,
    };
    let attached = attachment::routes_on(reader, meta, spec);

    // Also for the ports that are only still held, so that they keep following their routes.
    let (mut all, mut allowance) = (Vec::<DesiredBackends>::new(), Allowance::default());
    for (name, request) in ask.iter().chain(&held) {
        let pool = reader.pools().named("", name).and_then(|pool| pool.get()).map(|pool| &pool.spec);
        let Some(pool) = pool.filter(|pool| pool.mode == Mode::Direct) else { continue };
        for port in &request.ports {
            let is_known = all.iter().any(|known| known.pool == *name && known.port.wanted == port.wanted);
            let routes = reader.noting(reader.part(&TABLES).routes(port.wanted.protocol));
            if is_known || routes.unavailable().is_some() {
                continue;
            }
            let route = listener_of(spec, port).and_then(|index| attached[index].oldest);
            let mut members = Arc::new(match route.and_then(|route| Some((&route.meta, route.get()?))) {
                Some((route, body)) => backends::members(reader, route, &body.spec, pool, allowance.left()),
                None => BackendSpecs::new(),
            });
            allowance.spend(&mut members);
            all.push(DesiredBackends { pool: name.clone(), port: port.clone(), wanted: members });
        }
    }
    Some(DesiredClaim { requests: Vec::from_iter(ask), backends: all, ..DesiredClaim::default() })
}

/// The position of the listener for a port, which may still go by an older number.
fn listener_of(spec: &GatewaySpec, port: &DesiredPort) -> Option<usize> {
    let find = |fits: &dyn Fn(&Listener) -> bool| {
        spec.listeners.iter().position(|listener| listener.protocol() == Some(port.wanted.protocol) && fits(listener))
    };
    find(&|listener| listener.port == port.wanted.port).or_else(|| find(&|listener| listener.name == port.name))
}
